"""The numbers of steps that a schedule of the script's own was made for."""

from __future__ import annotations

from typing import Any, Iterator

# Where torch's, transformers' and DeepSpeed's schedules keep the step at which they end.
_ENDS = ("total_steps", "T_max", "total_iters", "num_training_steps", "total_num_steps")


def ends_of(trainer: Any) -> list[int]:
    """Before Trainer has made a scheduler of its own."""
    is_given = not getattr(trainer, "_created_lr_scheduler", False)
    ends = list(_of_a_scheduler(trainer.lr_scheduler if is_given else None))
    config = getattr(getattr(trainer.args, "hf_deepspeed_config", None), "config", {})
    ends += map(config.get("scheduler", {}).get("params", {}).get, _ENDS)
    return [end for end in ends if isinstance(end, int)]


def _of_a_scheduler(scheduler: Any) -> Iterator[Any]:
    state = getattr(scheduler, "__dict__", {})
    yield from map(state.get, _ENDS)
    yield from _of_a_scheduler(state["scheduler"]) if "scheduler" in state else ()  # accelerate's
    for part in state.get("_schedulers", ())[-1:]:
        start = max(state.get("_milestones", ()), default=0)
        yield from (start + end for end in _of_a_scheduler(part) if isinstance(end, int))
    for function in state.get("lr_lambdas", ()):
        keywords = getattr(function, "keywords", {})
        yield from map(keywords.get, _ENDS)
        yield from (cell.cell_contents for cell in getattr(function, "__closure__", None) or ())

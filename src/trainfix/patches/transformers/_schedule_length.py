"""The numbers of steps that a schedule of the script's own was made for."""

from __future__ import annotations

import math
from typing import Any, Callable, Iterator

# Where torch's and DeepSpeed's schedules keep the step at which they end.
_ENDS = ("total_steps", "T_max", "T_0", "total_iters", "num_training_steps", "total_num_steps")


def early_end(trainer: Any, scheduler: Any, planned: int, needed: int) -> int | None:
    """Its number of steps, if that suits the shorter plan and not the longer."""
    ends = list(_of_a_scheduler(scheduler, range(planned, needed + 1)))
    config = getattr(getattr(trainer.args, "hf_deepspeed_config", None), "config", {})
    ends += map(config.get("scheduler", {}).get("params", {}).get, _ENDS)
    early = [int(end) for end in ends if isinstance(end, (int, float)) and planned <= end < needed]
    return None if needed in ends else min(early, default=None)


def _of_a_scheduler(scheduler: Any, steps: range) -> Iterator[Any]:
    state = getattr(scheduler, "__dict__", {})
    yield from map(state.get, _ENDS)
    if "scheduler" in state:  # accelerate's
        yield from _of_a_scheduler(state["scheduler"], steps)
    for part in state.get("_schedulers", ())[-1:]:
        start = max(state.get("_milestones", ()), default=0)
        ends = _of_a_scheduler(part, range(max(steps.start - start, 1), steps.stop - start))
        yield from (start + end for end in ends if isinstance(end, (int, float)))
    for curve in state.get("lr_lambdas", ()):
        yield next((step for step in steps if _ends_at(curve, step)), None)


def _ends_at(curve: Callable[[int], Any], step: int) -> bool:
    """Whether it runs out there, or stops falling. A function may keep its length anywhere."""
    before, last, now, after = (_factor(curve, max(step + more, 0)) for more in range(-2, 2))
    return (last > 0 and not now > 0) or (before > last > now and not after < now)


def _factor(curve: Callable[[int], Any], step: int) -> float:
    try:
        return float(curve(step))
    except Exception:  # it is asked for a step beyond its last
        return math.nan

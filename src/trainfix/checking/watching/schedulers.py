"""How each live scheduler stands to the optimizers of a step."""

from __future__ import annotations

from typing import Any, Iterator, Sequence

from trainfix.checking.records import SchedulerState
from trainfix.checking.watching.updates import holders_of, number_or_none


def schedules_of(schedulers: Sequence[Any], optimizers: Sequence[Any]) -> Iterator[SchedulerState]:
    stepped = {id(group) for optimizer in optimizers for group in optimizer.param_groups}
    holders = {id(holder) for optimizer in optimizers for holder in holders_of(optimizer)}
    for scheduler in schedulers:
        fields = vars(scheduler)
        count = fields.get("last_epoch", fields.get("last_batch_iteration"))
        optimizer = fields.get("optimizer")
        if isinstance(count, int) and hasattr(optimizer, "param_groups"):
            groups = optimizer.param_groups
            yield SchedulerState(
                f"{type(scheduler).__name__} {id(scheduler)}",
                count,
                drives=any(id(group) in stepped for group in groups),
                shares_weights=not holders.isdisjoint(map(id, holders_of(optimizer))),
                is_misaligned=_is_misaligned(fields.get("base_lrs", ()), groups),
                length=_length_of(fields),
            )


def _length_of(fields: dict[str, Any]) -> int | None:
    """Of torch's cosine and one-cycle schedules, DeepSpeed's decays, and transformers' own."""
    settings = getattr((fields.get("lr_lambdas") or [None])[0], "keywords", fields)
    names = ("T_max", "total_steps", "total_num_steps", "num_training_steps")
    return next((settings[name] for name in names if type(settings.get(name)) is int), None)


def _is_misaligned(base_rates: Sequence[Any], groups: Sequence[Any]) -> bool:
    """A group has been taken out from under it."""
    pairs = ((rate, group.get("initial_lr", rate)) for rate, group in zip(base_rates, groups))
    return len(base_rates) > len(groups) and any(
        number_or_none(first) != number_or_none(other) for first, other in pairs
    )

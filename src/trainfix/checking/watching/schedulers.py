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
            )


def _is_misaligned(base_rates: Sequence[Any], groups: Sequence[Any]) -> bool:
    """A group has been taken out from under it."""
    pairs = ((rate, group.get("initial_lr", rate)) for rate, group in zip(base_rates, groups))
    return len(base_rates) > len(groups) and any(
        number_or_none(first) != number_or_none(other) for first, other in pairs
    )

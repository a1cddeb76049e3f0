from __future__ import annotations

import bisect
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._library import NEWEST

INIT = "torch.optim.lr_scheduler:SequentialLR.__init__"

patch = Patch(
    "torch-sequential-lr-start",
    summary="`SequentialLR` starts wrong with no warm-up steps, a tensor rate or a nested schedule",
    symptoms=[SILENT],
    cause="Its constructor starts the first scheduler even if a milestone is 0, so the next one "
    "goes on from the warm-up's tiny rate. From 2.4 to 2.9 it overwrites a tensor `initial_lr` "
    "with that rate. It moves a nested schedule on by a step. Before 1.13 it keeps the first "
    "factor of every scheduler.",
    fix="In those set-ups, starts the scheduler that is due at step 0 from `initial_lr`.",
    affects=releases("torch", since="1.11", open_through=NEWEST, untested_since="1.10"),
    meets=occasional("SequentialLR, nested or with no warm-up"),
    default_since="0.4.0",
    unpatched="`SequentialLR` began at a wrong rate or step, and the schedule stayed off.",
    limits="A `SequentialLR` built with `last_epoch` is left alone. Rates that an unpatched "
    "checkpoint holds are loaded as they are.",
    fingerprint=Fingerprint(
        INIT,
        digests=["0e760758f7d5", "5920961842ea", "7a267658f127", "9120b278a04c", "e286a0027bae"],
    ),
)


@patch.wrap(INIT)
def start_rightly(original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    groups = getattr(optimizer, "param_groups", [])
    before = [(group["lr"], _copy(group.get("initial_lr"))) for group in groups]
    original(self, optimizer, *args, **kwargs)
    is_aliased = any(
        _is_tensor(group["lr"]) and group["lr"] is group.get("initial_lr") for group in groups
    )
    if self.last_epoch != 0 or not (is_aliased or _needs_a_restart(self, optimizer)):
        return
    unpatched = _position(self, groups)
    for group, (rate, initial) in zip(groups, before):
        if _is_tensor(group["initial_lr"]):  # the schedulers' `base_lrs` may be this tensor
            group["initial_lr"].fill_(float(initial))
        # A compiled or captured step holds this very tensor.
        group["lr"] = rate.fill_(float(initial)) if _is_tensor(rate) else initial
    _restart(self, groups)
    if _position(self, groups) != unpatched:
        patch.trigger()


def _needs_a_restart(sequence: Any, optimizer: Any) -> bool:
    first = sequence._schedulers[0]
    if _due(sequence) != [first] or hasattr(first, "_schedulers"):
        return True
    # These releases never reset the rate, and a script may have restored it already.
    return not hasattr(first, "_initial_step") and not optimizer.state


def _due(scheduler: Any) -> list[Any]:
    """The parts of a composite scheduler that act at step 0."""
    parts = list(getattr(scheduler, "_schedulers", ()))
    if parts and hasattr(scheduler, "_milestones"):
        return [parts[bisect.bisect_right(scheduler._milestones, 0)]]
    return parts


def _restart(scheduler: Any, groups: list[Any]) -> None:
    if not hasattr(scheduler, "_schedulers"):
        scheduler.last_epoch, scheduler._step_count = -1, 0
        getattr(scheduler, "_initial_step", scheduler.step)()
        return
    for part in _due(scheduler):
        _restart(part, groups)
    if hasattr(scheduler, "_milestones"):
        scheduler.last_epoch = 0
    scheduler._last_lr = [_copy(group["lr"]) for group in groups]


def _position(scheduler: Any, groups: list[Any]) -> list[Any]:
    rates = [float(group[key]) for group in groups for key in ("lr", "initial_lr")]
    parts = [_position(part, []) for part in _due(scheduler)]
    return [*rates, getattr(scheduler, "last_epoch", None), *parts]


def _is_tensor(rate: object) -> bool:
    return hasattr(rate, "fill_")


def _copy(rate: Any) -> Any:
    return rate.clone() if _is_tensor(rate) else rate

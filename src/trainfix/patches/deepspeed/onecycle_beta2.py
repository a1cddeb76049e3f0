from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import deepspeed as checkpoints
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._library import NEWEST

ONE_CYCLE = "deepspeed.runtime.lr_schedules:OneCycle"
SET_UP = f"{ONE_CYCLE}._initialize_momentum"

patch = Patch(
    "deepspeed-onecycle-beta2",
    summary="OneCycle overwrites Adam's second beta with 0.99",
    symptoms=[SILENT],
    cause="It cycles the first beta, and writes a constant beside it.",
    fix="Keeps each group's own second beta.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0"),
    meets=rare("OneCycle with Adam", Trait.ONE_CYCLE),
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the optimizer's second beta was 0.99, whatever it was given.",
    limits="For a run that was tuned with 0.99, give the optimizer that value.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8495"],
    fingerprint=Fingerprint(SET_UP, digests=["82e1a56de176", "a09aa709d49c"]),
)
CONSTANT = 0.99
_given: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()  # by scheduler
checkpoints.keep_with_scheduler(patch, ONE_CYCLE)


@patch.wrap(SET_UP)
def keep_beta2(original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    given = [group.get("betas", (None, CONSTANT))[1] for group in optimizer.param_groups]
    original(self, optimizer, *args, **kwargs)
    if self.cycle_momentum and any(value != CONSTANT for value in given):
        _given[self] = given
        if patch.is_on(self):
            _set_the_groups(self)


@patch.wrap(f"{ONE_CYCLE}.step")
@patch.wrap(f"{ONE_CYCLE}.get_lr")  # which sets the betas too, in the oldest releases
def cycle_only_beta1(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _given:
        low, high = (_with_own_beta2(self, momenta) for momenta in (self.min_moms, self.max_moms))
        if low != list(map(tuple, self.min_moms)) and patch.corrects(self):
            with override_attributes(self, min_moms=low, max_moms=high):
                return original(self, *args, **kwargs)
    return original(self, *args, **kwargs)


@patch.wrap(f"{ONE_CYCLE}.load_state_dict")  # after `keep_with_scheduler`, so outside it
def follow_the_checkpoint(original: Original, self: Any, sd: Any) -> None:
    """The next step comes before the scheduler's, and not every load restores the groups."""
    was_on = patch.is_on(self)
    original(self, sd)
    if self in _given and patch.is_on(self) != was_on:
        _set_the_groups(self)


def _set_the_groups(scheduler: Any) -> None:
    pairs = scheduler.min_moms
    pairs = _with_own_beta2(scheduler, pairs) if patch.is_on(scheduler) else pairs
    for group, (_, beta2) in zip(scheduler.optimizer.param_groups, pairs):
        group["betas"] = group["betas"][0], beta2


def _with_own_beta2(scheduler: Any, pairs: Any) -> list[Any]:
    """Any other value than the constant is one that the script has put there."""
    return [
        (beta1, own if beta2 == CONSTANT else beta2)
        for (beta1, beta2), own in zip(pairs, _given[scheduler])
    ]

from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE

WARMUP = "deepspeed.runtime.lr_schedules:WarmupLR"
COSINE = "deepspeed.runtime.lr_schedules:WarmupCosineLR"

patch = Patch(
    "deepspeed-warmup-resume-rate",
    summary="A warm-up scheduler that is loaded without the optimizer takes a step at a stale rate",
    symptoms=[SILENT],
    cause="Loading restores the scheduler's count, and sets no rate. So the next step is taken at "
    "the rate that the optimizer had: from 0.15.3, in a new engine, the warm-up's lowest.",
    fix="Moves each group whose rate is still the scheduler's to the rate for the loaded count.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0"),
    meets=rare("a warm-up resumed without optimizer", Trait.WARMUP),
    default_since="0.6.0",
    unpatched="the first step after a load was not taken at the schedule's learning rate.",
    fingerprint=Fingerprint(
        f"{WARMUP}.load_state_dict",
        f"{COSINE}.load_state_dict",
        digests=["39de1b568283", "7f007bacb0ee", "ac42d59097c6"],
    ),
)
HAS_COSINE = releases("deepspeed", since=Edge("0.12.3", COSINE))
KEEPS_ITS_RATES = releases("deepspeed", since=Edge("0.3.9", f"{WARMUP}.get_last_lr"))
patch.asks(KEEPS_ITS_RATES)
# For each scheduler, the rates that it was given. A rate that is set later is another object.
_given: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


# That patch moves the rates that it set itself.
@patch.wrap(f"{WARMUP}.load_state_dict", outside=["deepspeed-warmup-first-step"])
@patch.wrap(f"{COSINE}.load_state_dict", when=HAS_COSINE, outside=["deepspeed-warmup-first-step"])
def follow_the_count(original: Original, self: Any, sd: Any) -> None:
    before, own = self.last_batch_iteration, _own_rates(self)
    original(self, sd)
    if self.last_batch_iteration == before or not own:
        return
    groups, given = self.optimizer.param_groups, []
    for group, last, due in zip(groups, own, _rates_due(self)):
        if group["lr"] is last and last != due:
            group["lr"] = last * 0.0 + due  # a new object, and a tensor stays one
            given.append(group["lr"])
    if given:
        _given[self], self._last_lr = given, [group["lr"] for group in groups]


@patch.wrap(f"{ENGINE}._take_model_step")
def notice_the_step(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Only now is it known that neither the optimizer's state nor the script has set the rates."""
    if _given and self.lr_scheduler in _given:
        given = set(map(id, _given.pop(self.lr_scheduler)))
        if any(id(group["lr"]) in given for group in self.optimizer.param_groups):
            patch.trigger()
    return original(self, *args, **kwargs)


def _own_rates(scheduler: Any) -> Any:
    """The very objects that the scheduler last gave the groups."""
    if KEEPS_ITS_RATES.covers_installed() or scheduler.last_batch_iteration < 0:
        return getattr(scheduler, "_last_lr", [])
    pairs = zip(scheduler.optimizer.param_groups, scheduler.get_lr())
    return [group["lr"] if group["lr"] == rate else None for group, rate in pairs]


def _rates_due(scheduler: Any) -> Any:
    if scheduler.last_batch_iteration >= 0:
        return scheduler.get_lr()
    return getattr(scheduler, "min_lrs", [0.0] * len(scheduler.optimizer.param_groups))

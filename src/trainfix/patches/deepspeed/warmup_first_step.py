from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed import _start_rates
from trainfix.patches.deepspeed._targets import ENGINE

WARMUP = "deepspeed.runtime.lr_schedules:WarmupLR"
COSINE = "deepspeed.runtime.lr_schedules:WarmupCosineLR"
BASE_RENAMED = Edge("2.0", "torch.optim.lr_scheduler:LRScheduler")

patch = Patch(
    "deepspeed-warmup-first-step",
    summary="DeepSpeed's warm-up schedulers take the first step at the full learning rate",
    symptoms=[SILENT],
    cause="Before 0.15.3 they set no rate until after the first step. From then on WarmupCosineLR "
    "sets only the first group's.",
    fix="Starts every group at the rate that later releases do, or on a resume at the schedule's.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.0", untested_since="0"),
    meets=common("DeepSpeed's warm-up schedulers", Trait.WARMUP),
    shows_as=[FindingKind.FIRST_STEP],
    default_since="0.1.0",
    unpatched="the first step of the warm-up was taken at the optimizer's full learning rate.",
    limits="Your own code that reads a group's rate before the first step sees the warm-up's, as "
    "it does on later releases. Another scheduler that you build sees the optimizer's own.",
    links=[
        "https://github.com/deepspeedai/DeepSpeed/pull/6597",
        "https://github.com/deepspeedai/DeepSpeed/pull/7969",
    ],
    fingerprint=Fingerprint(
        f"{COSINE}.get_lr",
        f"{WARMUP}.get_lr",
        digests=["7db4f5fd03d5", "10e4aab597ac", "d6f5610f7c92"],
    ),
)
HAS_COSINE = releases("deepspeed", since=Edge("0.12.3", COSINE))
TORCH = "torch.optim.lr_scheduler"


@patch.wrap(f"{WARMUP}.__init__")
def start_at_the_minimum(
    original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any
) -> None:
    _start_rates.take_back(optimizer)
    original(self, optimizer, *args, **kwargs)
    has_set_rates = hasattr(self, "_last_lr")  # from 0.15.3, and a subclass may choose them
    if self.last_batch_iteration == -1 and not has_set_rates:
        _set_rates(self, self.min_lrs)


@patch.wrap(f"{COSINE}.__init__", when=HAS_COSINE)
def start_at_zero(original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    _start_rates.take_back(optimizer)
    original(self, optimizer, *args, **kwargs)
    if self.last_batch_iteration == -1:
        _set_rates(self, [0.0] * len(self.org_lrs))


@patch.wrap(f"{TORCH}:_LRScheduler.__init__", when=releases("torch", fixed=BASE_RENAMED))
@patch.wrap(f"{TORCH}:LRScheduler.__init__", when=releases("torch", since=BASE_RENAMED))
def show_the_base_rates(
    original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any
) -> None:
    """A scheduler takes the rates that it finds for those to scale."""
    _start_rates.take_back(optimizer)
    original(self, optimizer, *args, **kwargs)


@patch.wrap(f"{WARMUP}.load_state_dict")
@patch.wrap(f"{COSINE}.load_state_dict", when=HAS_COSINE)
def leave_the_start(original: Original, self: Any, sd: Any) -> None:
    """Loading sets no rate, and the optimizer's own state may not be loaded at all."""
    original(self, sd)
    _catch_up(self)


@patch.wrap(f"{ENGINE}._take_model_step")
def notice_the_step(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Only now is it known that nothing has set the rates since."""
    if not _start_rates.in_force(self.optimizer):
        return original(self, *args, **kwargs)
    _catch_up(self.lr_scheduler)  # its count may have been set by hand
    matters, skipped = bool(_start_rates.in_force(self.optimizer)), self.skipped_steps
    result = original(self, *args, **kwargs)
    if matters and self.skipped_steps == skipped:
        patch.trigger()
    return result


def _catch_up(scheduler: Any) -> None:
    """Move the groups that are still at the start to where the scheduler now is."""
    if getattr(scheduler, "last_batch_iteration", -1) < 0:
        return
    groups, given = scheduler.optimizer.param_groups, _start_rates.in_force(scheduler.optimizer)
    if not given:
        return
    untouched = [group["lr"] is last for group, last in zip(groups, scheduler._last_lr)]
    _start_rates.take_back(scheduler.optimizer)
    due = zip(groups, scheduler.get_lr(), untouched)
    _set_rates(scheduler, [rate if follows else group["lr"] for group, rate, follows in due])


def _set_rates(scheduler: Any, rates: list[Any]) -> None:
    _start_rates.give(scheduler.optimizer, rates)
    if _start_rates.in_force(scheduler.optimizer) or hasattr(scheduler, "_last_lr"):
        scheduler._last_lr = [group["lr"] for group in scheduler.optimizer.param_groups]

from __future__ import annotations

import math
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.torch._library import NEWEST

HOME = "torch.optim.lr_scheduler"
# Each makes the next rate from the present one.
RECURSIVE = (
    *("ConstantLR", "CosineAnnealingLR", "ExponentialLR", "LinearLR"),
    *("MultiStepLR", "MultiplicativeLR", "PolynomialLR", "StepLR"),
)

patch = Patch(
    "torch-scheduler-last-epoch",
    summary="A scheduler rebuilt with `last_epoch` on a restored optimizer applies one step twice",
    symptoms=[SILENT],
    cause="The constructor steps from the restored rate, which already includes that step. From "
    "2.8 only `StepLR`, `MultiStepLR` and `ConstantLR` do, on a milestone.",
    fix="Keeps the restored rate, unless it is the schedule's rate of one step earlier, or was "
    "never restored. Opt-in, because a script may make up for the extra step.",
    affects=releases("torch", since="1.4", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="a scheduler built with `last_epoch` applied one step twice, and the rate stayed off "
    "by that factor.",
    limits="Where the schedule cannot tell, as with several schedulers on one optimizer, the "
    "optimizer is taken to have been saved after `scheduler.step()`. `SequentialLR` and a "
    "`get_lr` of your own are not corrected: use the scheduler's `load_state_dict`.",
    fingerprint=Fingerprint(
        *(f"{HOME}:{name}.get_lr" for name in RECURSIVE),
        digests=["2b89ecfc1625", "6c2014ac2cdf", "72e1bd714726"],
    ),
)


@patch.wrap(f"{HOME}:_LRScheduler.__init__", when=releases("torch", fixed="2.0"))
@patch.wrap(f"{HOME}:LRScheduler.__init__", when=releases("torch", since="2.0"))
def keep_the_rate(
    original: Original, self: Any, optimizer: Any, last_epoch: int = -1, *args: Any, **kwargs: Any
) -> None:
    groups = getattr(optimizer, "param_groups", []) if last_epoch != -1 else []
    restored = [_copy(group["lr"]) for group in groups] if _is_recursive(self) else []
    original(self, optimizer, last_epoch, *args, **kwargs)
    for number, rate in enumerate(restored):
        group = groups[number]
        if _same(group["lr"], rate) or not _includes_the_step(self, number, rate):
            continue
        patch.trigger()
        group["lr"] = group["lr"].copy_(rate) if hasattr(group["lr"], "copy_") else rate
        self._last_lr[number] = _copy(rate)


def _is_recursive(scheduler: Any) -> bool:
    owner = next((base for base in type(scheduler).__mro__ if "get_lr" in vars(base)), object)
    return owner.__module__ == HOME and owner.__name__ in RECURSIVE


def _includes_the_step(scheduler: Any, group: int, rate: Any) -> bool:
    now = scheduler.last_epoch
    if _same(rate, _scheduled(scheduler, group, now)):
        return True
    earlier = (_scheduled(scheduler, group, now - 1), scheduler.base_lrs[group])
    return not any(_same(rate, one) for one in earlier)


def _scheduled(scheduler: Any, group: int, epoch: int) -> Any:
    base = float(scheduler.base_lrs[group])
    if hasattr(scheduler, "milestones"):  # torch 1.4's own formula misreads them
        return base * scheduler.gamma ** sum(at <= epoch for at in scheduler.milestones.elements())
    if not hasattr(scheduler, "_get_closed_form_lr"):  # the user's function may have side effects
        return math.nan
    with lent(vars(scheduler), "last_epoch", epoch):
        return scheduler._get_closed_form_lr()[group]


def _same(one: Any, other: Any) -> bool:
    is_float32 = any(getattr(rate, "element_size", int)() == 4 for rate in (one, other))
    return math.isclose(float(one), float(other), rel_tol=1e-6 if is_float32 else 1e-10)


def _copy(rate: Any) -> Any:
    return rate.clone() if hasattr(rate, "clone") else rate

from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE, OLD_ZERO_2, ZERO_1_AND_2

patch = Patch(
    "deepspeed-zero1-resume-differs",
    summary="ZeRO-1 and ZeRO-2 take the first step after a resume at the initial learning rate",
    symptoms=[SILENT],
    cause="An elastic checkpoint, the default on these releases, holds none of the groups' "
    "settings. Loading the scheduler sets no rate either.",
    fix="Gives the groups the rates at which the loaded scheduler stands.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.5.10", untested_since="0"),
    meets=common("a resume under ZeRO-1 or 2", Trait.ZERO12),
    default_since="0.4.0",
    unpatched="the first step after a resume had the wrong learning rate.",
    limits="The checkpoint also lacks FusedAdam's step count, the momentum of a one-cycle "
    "schedule, and any setting that your own code changed. Later releases have the fault too if "
    "the config asks for `elastic_checkpoint`.",
    fingerprint=Fingerprint(
        f"{OLD_ZERO_2}.state_dict",
        f"{ZERO_1_AND_2}.state_dict",
        digests=["bbe6c8d1151e", "b950bee5b023"],
    ),
)
POSITION = 3  # of load_optimizer_states, after self


@patch.wrap(f"{ENGINE}.load_checkpoint")
def restore_the_rates(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not (args[POSITION] if len(args) > POSITION else kwargs.get("load_optimizer_states", True)):
        return original(self, *args, **kwargs)  # the script keeps its own rates, on any release
    scheduler = self.lr_scheduler
    before = _position(scheduler)
    loaded = original(self, *args, **kwargs)
    if self.zero_optimization_stage() not in (1, 2) or _position(scheduler) == before:
        return loaded
    # DeepSpeed's schedulers compute the rates, and torch's have saved them.
    rates = getattr(scheduler, "_last_lr", ())
    if hasattr(scheduler, "last_batch_iteration"):
        has_begun = hasattr(scheduler, "get_lr") and scheduler.last_batch_iteration >= 0
        rates = scheduler.get_lr() if has_begun else ()
    for group, rate in zip(self.optimizer.param_groups, rates):
        if group["lr"] != rate:
            patch.trigger()
            group["lr"] = rate
    return loaded


def _position(scheduler: Any) -> Any:
    return getattr(scheduler, "last_batch_iteration", getattr(scheduler, "last_epoch", None))

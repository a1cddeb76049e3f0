from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

ONE_CYCLE = "deepspeed.runtime.lr_schedules:OneCycle"

patch = Patch(
    "deepspeed-onecycle-group-lists",
    summary="OneCycle crashes on a list of rates or momenta, one for each group",
    symptoms=[CRASH],
    cause="Its documentation allows such lists, but every group is given the whole list.",
    fix="Gives each group its own entry.",
    affects=releases("deepspeed", since="0.3.1", fixed="0.19.6", untested_since="0"),
    meets=rare("OneCycle with a rate for each group", Trait.ONE_CYCLE),
    default_since="0.4.0",
    errors=[
        f"unsupported operand type(s) for -: '{kind}' and 'list'" for kind in ("list", "float")
    ],
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8201"],
    fingerprint=Fingerprint(
        f"{ONE_CYCLE}._initialize_lr", digests=["228a61560d05", "0d37ff65bbe3", "35822668ac6b"]
    ),
)


@patch.wrap(f"{ONE_CYCLE}.__init__")
def share_out_the_lists(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    groups = self.optimizer.param_groups
    for at, group in enumerate(groups):
        group["lr"] = _entry(group["lr"], at, len(groups))
        for rates in (self.min_lrs, self.max_lrs):
            rates[at] = _entry(rates[at], at, len(groups))
        if self.cycle_momentum:
            for pairs in (self.min_moms, self.max_moms):
                pairs[at] = _entry(pairs[at][0], at, len(groups)), pairs[at][1]
            if isinstance(group["betas"][0], (list, tuple)):
                group["betas"] = self.min_moms[at]


def _entry(setting: Any, at: int, groups: int) -> Any:
    """A list of the wrong length is left to fail as it did."""
    if not isinstance(setting, (list, tuple)) or len(setting) != groups:
        return setting
    patch.trigger()
    return setting[at]

from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST

SET_UP = "deepspeed.runtime.lr_schedules:OneCycle._initialize_momentum"

patch = Patch(
    "deepspeed-onecycle-beta2",
    summary="OneCycle overwrites Adam's second beta with 0.99",
    symptoms=[SILENT],
    cause="It cycles the first beta, and writes a constant beside it.",
    fix="Keeps each group's own second beta.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="the optimizer's second beta was 0.99, whatever it was given.",
    limits="It is opt-in, because a run may have been tuned with 0.99.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8495"],
    fingerprint=Fingerprint(SET_UP, digests=["82e1a56de176", "a09aa709d49c"]),
)


@patch.wrap(SET_UP)
def keep_beta2(original: Original, self: Any, optimizer: Any, *args: Any, **kwargs: Any) -> None:
    given = [group.get("betas") for group in optimizer.param_groups]
    original(self, optimizer, *args, **kwargs)
    if not self.cycle_momentum:  # the optimizer has no betas
        return
    for at, (group, betas) in enumerate(zip(optimizer.param_groups, given)):
        if betas is not None and betas[1] != self.min_moms[at][1]:
            patch.trigger()
            self.min_moms[at] = self.min_moms[at][0], betas[1]
            self.max_moms[at] = self.max_moms[at][0], betas[1]
            group["betas"] = group["betas"][0], betas[1]

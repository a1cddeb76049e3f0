from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases

RATIO = "deepspeed.runtime.lr_schedules:WarmupCosineLR.get_lr_ratio"

patch = Patch(
    "deepspeed-cosine-past-end",
    summary="WarmupCosineLR climbs again after its last step",
    symptoms=[SILENT, CRASH],
    cause="The cosine goes on past `total_num_steps`. If the warm-up takes all the steps, it "
    "divides by zero.",
    fix="Stays at `cos_min_ratio` from then on.",
    affects=releases("deepspeed", since="0.12.3", fixed="0.19.3"),
    meets=rare("WarmupCosineLR past its last step", Trait.DEEPSPEED, Trait.WARMUP),
    default_since="0.4.0",
    errors=["in get_lr_ratio"],
    unpatched="the learning rate rose again after `total_num_steps`.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8142"],
    fingerprint=Fingerprint(RATIO, digests=["aaf8181a0d7f", "3739141ff6ae"]),
)


@patch.wrap(RATIO)
def stay_at_the_floor(original: Original, self: Any) -> Any:
    if self.last_batch_iteration < max(self.warmup_num_steps, self.total_num_steps):
        return original(self)
    if self.cos_min_ratio != 1:
        patch.trigger()
    return max(0.0, self.cos_min_ratio)

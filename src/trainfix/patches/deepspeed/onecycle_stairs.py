from __future__ import annotations

import math
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import deepspeed as checkpoints

ONE_CYCLE = "deepspeed.runtime.lr_schedules:OneCycle"
HEIGHT = f"{ONE_CYCLE}._get_scale_factor"

patch = Patch(
    "deepspeed-onecycle-stairs",
    summary="OneCycle ignores its stair counts",
    symptoms=[SILENT],
    cause="`cycle_first_stair_count` and `cycle_second_stair_count` are stored, and never read.",
    fix="Rounds the height in each half of the cycle down to a whole stair, as later releases do.",
    affects=releases("deepspeed", since="0.3.11", fixed="0.19.4", untested_since="0"),
    meets=rare("OneCycle with stairs", Trait.ONE_CYCLE),
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the rate and the momentum changed at every step, and not in stairs.",
    limits="DeepSpeed's example configs give stair counts. To keep the smooth schedule that such a "
    "run was tuned with, set them to 0.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/8179"],
    fingerprint=Fingerprint(HEIGHT, digests=["a980efb5ed8b"]),
)
ROUNDING = 1e-9  # a height that is exactly on a stair may be computed just under it
checkpoints.keep_with_scheduler(patch, ONE_CYCLE)


@patch.wrap(HEIGHT)
def climb_in_stairs(original: Original, self: Any) -> Any:
    height = original(self)
    rising = (self.last_batch_iteration + 1) % self.total_size <= self.step_ratio * self.total_size
    stairs = self.first_stair_count if rising else self.second_stair_count
    if not stairs or stairs < 0:
        return height
    level = math.floor(height * stairs + ROUNDING) / stairs
    if abs(level - height) <= ROUNDING:
        return height
    return level if patch.corrects(self, by=height - level, of="the cycle's height") else height

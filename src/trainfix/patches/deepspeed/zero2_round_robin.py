from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import OLD_ZERO_2

FIND_OWNERS = f"{OLD_ZERO_2}.initialize_gradient_partitioning_data_structures"

patch = Patch(
    "deepspeed-zero2-round-robin",
    summary="ZeRO-2 with contiguous gradients sends each gradient to the wrong rank",
    symptoms=[SILENT],
    cause="The parameters are dealt to the ranks in turn, but the rank that a gradient is reduced "
    "to is worked out from their original order. 0.4.4 deals them only with "
    "`round_robin_gradients`.",
    fix="Works it out from the order in which they were dealt.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.4.5"),
    meets=common("ZeRO-2 with contiguous gradients", Trait.ZERO2, Trait.RANKS),
    shows_as=WRONG_GRADIENT,
    default_since="0.2.0",
    unpatched="most weights were stepped with one rank's gradient, not the average.",
    fingerprint=Fingerprint(
        FIND_OWNERS, f"{OLD_ZERO_2}._round_robin_reorder", digests=["7f84ec558aa8"]
    ),
)


@patch.wrap(FIND_OWNERS)
def follow_the_dealt_order(original: Original, self: Any) -> None:
    dealt = self.round_robin_fp16_groups
    pairs = (pair for groups in zip(self.fp16_groups, dealt) for pair in zip(*groups))
    if self.contiguous_gradients and self.reduce_scatter and any(a is not b for a, b in pairs):
        patch.trigger()
    with override_attributes(self, fp16_groups=dealt):
        original(self)

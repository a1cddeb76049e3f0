from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.deepspeed import _muon
from trainfix.patches.deepspeed._targets import MUON_CAME, ZERO_1_AND_2

patch = Patch(
    "deepspeed-muon-loss-scale",
    summary="In fp16 under ZeRO-1 or ZeRO-2, Muon's update is divided by the loss scale",
    symptoms=[SILENT],
    cause="Orthogonalisation removes the scale from a gradient, and the step then unscales it too.",
    fix=_muon.REFUSES,
    affects=releases("deepspeed", since=MUON_CAME, fixed="0.19.8"),
    meets=rare("Muon in fp16 under ZeRO-1 or 2", Trait.ZERO12, Trait.MUON, Trait.FP16),
    default_since="0.6.0",
    unpatched="Muon's matrices would hardly have moved.",
    fingerprint=Fingerprint(f"{ZERO_1_AND_2}.step", digests=["3ef31ab75934", "42b83aff2617"]),
)


def is_met(optimizer: Any) -> bool:
    orthogonalises = _muon.is_zero_1_or_2(optimizer) and not optimizer.cpu_offload
    return orthogonalises and bool(optimizer.loss_scale != 1)


_muon.refuse_if(patch, is_met, "Train in bf16")

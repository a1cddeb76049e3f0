from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.deepspeed import _muon
from trainfix.patches.deepspeed._targets import MUON_CAME, ZERO_1_AND_2

patch = Patch(
    "deepspeed-muon-offload",
    summary="With optimizer offload under ZeRO-1 or ZeRO-2, Muon is plain SGD",
    symptoms=[SILENT],
    cause="Gradients are orthogonalised where a partition is flattened, and offload skips that.",
    fix=_muon.REFUSES,
    affects=releases("deepspeed", since=MUON_CAME, fixed="0.19.8"),
    meets=rare("Muon with optimizer offload", Trait.ZERO12, Trait.MUON, Trait.OFFLOAD),
    default_since="0.6.0",
    unpatched="Muon's matrices would have been stepped with their raw gradients.",
    fingerprint=Fingerprint(f"{ZERO_1_AND_2}.step", digests=["3ef31ab75934", "42b83aff2617"]),
)


def is_met(optimizer: Any) -> bool:
    return _muon.is_zero_1_or_2(optimizer) and bool(optimizer.cpu_offload)


_muon.refuse_if(patch, is_met, "Keep the optimizer on the device")

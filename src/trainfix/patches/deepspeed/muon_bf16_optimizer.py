from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.deepspeed import _muon
from trainfix.patches.deepspeed._targets import BF16_OPTIMIZER

patch = Patch(
    "deepspeed-muon-bf16-optimizer",
    summary="Under ZeRO-1 in bf16 with float32 accumulation, Muon is plain SGD",
    symptoms=[SILENT],
    cause="Its `BF16_Optimizer` flattens the matrices and knows nothing of Muon.",
    fix=_muon.REFUSES,
    affects=releases("deepspeed", since="0.18.5", fixed="0.19.7"),
    meets=rare("Muon with float32 accumulation", Trait.ZERO1, Trait.MUON, Trait.BF16),
    default_since="0.6.0",
    unpatched="Muon's matrices would have been stepped with their raw gradients.",
    fingerprint=Fingerprint(
        f"{BF16_OPTIMIZER}.step",
        "deepspeed.runtime.engine:DeepSpeedEngine._configure_optimizer",
        digests=["8e6a519b42e0", "e206463d97e9"],
    ),
)


def is_met(optimizer: Any) -> bool:
    return hasattr(optimizer, "fp32_groups_flat_partition")


_muon.refuse_if(patch, is_met, "Use ZeRO-2")

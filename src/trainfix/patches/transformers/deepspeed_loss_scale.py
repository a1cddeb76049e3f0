from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-deepspeed-loss-scale",
    summary="Trainer under DeepSpeed divides the loss by the accumulation steps twice",
    symptoms=[SILENT],
    cause="Most language models divide their loss by the tokens of all micro-batches, and from "
    "4.48 Trainer divides any other loss itself. DeepSpeed then divides again.",
    fix="Undoes DeepSpeed's division of a loss that is seen to be divided already.",
    affects=releases("transformers", since="4.46.2", fixed="4.49") & releases("deepspeed"),
    meets=common(
        "DeepSpeed with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION, Trait.TRANSFORMERS
    ),
    shows_as=[FindingKind.DIVIDED_TWICE, FindingKind.MISCOUNTED],
    default_since="0.1.0",
    unpatched="gradients were too small by a factor of the accumulation steps. That scales SGD's "
    "learning rate, and with Adam it moves the point where clipping starts.",
    needs=["deepspeed-scale-wrt-gas"],
    limits="Where the run does not show whether your own loss is a mean, it changes nothing, and "
    "warns once with the line that settles it.",
    fingerprint=Fingerprint(
        owner.STEP, digests=["d19227e9b139", "500f81cc26d7", "0156c426b2f2", "efa87f07e885"]
    ),
)

owner.join(patch, Correction.TWICE_UNDER_DEEPSPEED)

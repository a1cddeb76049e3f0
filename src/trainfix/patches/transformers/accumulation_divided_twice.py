from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-accumulation-divided-twice",
    summary="Trainer and accelerate both divide the loss by the accumulation steps",
    symptoms=[SILENT],
    cause="Trainer tells accelerate of the steps, so `backward` divides a loss that is already "
    "its share of the whole step.",
    fix="Undoes accelerate's division of a loss that Trainer has divided, that is seen to use "
    "`num_items_in_batch`, or that is declared a share.",
    affects=releases("transformers", since="5.2", fixed="5.5.4"),
    meets=common("Trainer with accumulation", Trait.ACCUMULATION, Trait.TRANSFORMERS),
    shows_as=[FindingKind.DIVIDED_TWICE],
    default_since="0.4.0",
    unpatched="gradients were too small by a factor of the accumulation steps. That scales SGD's "
    "learning rate, and with Adam it moves the point where clipping starts.",
    limits="Where the run does not show whether your own loss is a mean, it changes nothing, and "
    "warns once with the line that settles it.",
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess", digests=["b302452ff247"]
    ),
)

owner.join(patch, Correction.TWICE)

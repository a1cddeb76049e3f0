from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-custom-loss-not-divided",
    summary="Trainer does not divide a mean loss of your own by the accumulation steps",
    symptoms=[SILENT],
    cause="By design, Trainer takes a `compute_loss` or a `compute_loss_func` to divide by "
    "`num_items_in_batch`. Most return the mean over one micro-batch.",
    fix="Divides the step's gradients if the loss is seen to use neither the count nor the "
    "accumulation steps. The update is then that of the average of the micro-batches' losses.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    meets=occasional(
        "accumulation, your own loss", Trait.ACCUMULATION, Trait.TRANSFORMERS, Trait.OWN_LOSS
    ),
    shows_as=[FindingKind.UNDIVIDED],
    default_since="0.5.0",
    unpatched="gradients were too large by a factor of the accumulation steps, or of the ranks.",
    needs=owner.NEEDS,
    limits="If the run does not show whether your loss is a mean, it changes nothing, and warns "
    "once with the line that settles it. If you already make up for the bug in the learning rate, "
    "in a gradient hook or deep inside the loss, it cannot see that: set "
    "`trainer.loss_is_scaled_for_ga = True`.",
    fingerprint=Fingerprint(owner.STEP, digests=["21e0cad93f71", "a3c473ec8a14"]),
)

owner.join(patch, Correction.OWN_LOSS)

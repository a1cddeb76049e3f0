from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-accumulation-undivided",
    summary="Trainer does not divide a model's mean loss by the accumulation steps",
    symptoms=[SILENT],
    cause="Trainer takes a model with keyword arguments to divide by `num_items_in_batch`. Many "
    "heads drop it, and label smoothing long did. Before 4.48 no mean was divided at all, and "
    "until 4.55 an epoch's short last window was divided as a full one.",
    fix="Gives the mean of each micro-batch an even share of its step, on every rank.",
    affects=releases("transformers", since="4.46", open_through=NEWEST),
    meets=common("accumulation, a mean loss", Trait.ACCUMULATION, Trait.TRANSFORMERS),
    shows_as=[FindingKind.UNDIVIDED],
    default_since="0.4.0",
    unpatched="gradients were too large by a factor of the accumulation steps or of the ranks, or "
    "too small at an epoch's last step. That scales SGD's learning rate, and with Adam it moves "
    "the point where clipping starts.",
    needs=owner.NEEDS,
    limits="Where the run does not show whether your own loss is a mean, it changes nothing, and "
    "warns once with the line that settles it. That includes a compiled model that is given the "
    "count and is not seen to keep it.",
    fingerprint=Fingerprint(owner.STEP, digests=["21e0cad93f71", "a3c473ec8a14", "d19227e9b139"]),
)

owner.join(patch, Correction.UNDIVIDED)

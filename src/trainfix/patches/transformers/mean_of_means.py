from __future__ import annotations

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-mean-of-means",
    summary="With accumulation, a micro-batch of few tokens weighs as much as one of many",
    symptoms=[SILENT],
    cause="Each micro-batch's mean is divided by the number of steps. 4.46 cured that only for "
    "the models that divide by `num_items_in_batch`.",
    fix="Weighs the mean of each micro-batch by its share of the step's labels, for the libraries' "
    "own heads and for label smoothing.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("accumulation, rows of uneven length", Trait.ACCUMULATION, Trait.TRANSFORMERS),
    shows_as=[FindingKind.MEAN_OF_MEANS],
    default_since="0.4.0",
    unpatched="the labels of short micro-batches weighed more than the others, so the update was "
    "not that of the whole batch.",
    needs=["transformers-accumulation-undivided", *owner.NEEDS],
    limits="A loss or a model of your own is not weighed by tokens: divide its sum by "
    "`num_items_in_batch` for that. Nor is a compiled model, a run that offloads activations or "
    "edits its labels, or a step that spans two epochs. The weights of ranks are left to "
    "`transformers-rank-token-mean`.",
    fingerprint=Fingerprint(owner.STEP, digests=["a3c473ec8a14", "d7e3bb7aada7", "ff79913d0564"]),
)

owner.join(patch, Correction.TOKENS)

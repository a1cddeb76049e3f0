from __future__ import annotations

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction

patch = Patch(
    "transformers-rank-token-mean",
    summary="A rank with few tokens weighs as much as one with many",
    symptoms=[SILENT],
    cause="Each rank takes the mean over its own tokens. `average_tokens_across_devices` is off "
    "by default until 4.54, and does nothing for a model that takes no count.",
    fix="Gathers the ranks' counts once a step, and weighs each rank's loss by its share.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    default=False,
    unpatched="the labels of ranks that had few weighed more than the others, so the update was "
    "not that of the whole batch.",
    needs=["transformers-mean-of-means", *owner.NEEDS],
    limits="It costs one small collective a step. It corrects a loss that is divided by "
    "`num_items_in_batch`, and the means that `transformers-mean-of-means` weighs.",
    fingerprint=Fingerprint(owner.STEP, digests=["a3c473ec8a14", "d19227e9b139", "ff79913d0564"]),
)

owner.join(patch, Correction.RANK_TOKENS)

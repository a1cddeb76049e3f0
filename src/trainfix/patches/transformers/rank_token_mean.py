from __future__ import annotations

import contextlib
from typing import Iterator

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.plan import Correction
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-rank-token-mean",
    summary="A rank with few tokens weighs as much as one with many",
    symptoms=[SILENT],
    cause="Each rank takes the mean over its own tokens. `average_tokens_across_devices` is off "
    "by default until 4.54, and does nothing for a model that takes no count.",
    fix="Gathers the ranks' counts once a step, and weighs each rank's loss by its share.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("several ranks, rows of uneven length", Trait.RANKS, Trait.TRANSFORMERS),
    shows_as=[FindingKind.RANK_MEANS, FindingKind.MEAN_OF_MEANS],
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the labels of ranks that had few weighed more than the others, so the update was "
    "not that of the whole batch.",
    needs=owner.NEEDS,
    limits="It costs one small collective a step. It corrects a loss that is divided by "
    "`num_items_in_batch`, and the means that `transformers-mean-of-means` weighs. From 4.54 it "
    "leaves alone a run that sets `average_tokens_across_devices=False`.",
    fingerprint=Fingerprint(owner.STEP, digests=["a3c473ec8a14", "d19227e9b139", "ff79913d0564"]),
)


@contextlib.contextmanager
def _saying_what_a_resume_keeps(run: Run) -> Iterator[None]:
    """Without the collective, nothing shows whether the ranks differ."""
    if not patch.is_on() and patch.choice.why_off is None:
        from trainfix.patches.transformers._step.tokens import may_differ_by_rank

        has_count = getattr(run.trainer, "model_accepts_loss_kwargs", False)
        if may_differ_by_rank(run.trainer.args, has_count):
            patch.corrects()
    yield


owner.join(patch, Correction.RANK_TOKENS, around_run=_saying_what_a_resume_keeps)
checkpoints.keep(patch)

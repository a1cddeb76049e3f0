from __future__ import annotations

import contextlib
from typing import Any, Iterator

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.transformers._causal import has_a_prompt, shifts_labels
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.run import Run, current_run

FETCH = "transformers.trainer:Trainer.get_batch_samples"

patch = Patch(
    "transformers-first-label-counted",
    summary="Trainer counts each row's first label, which a causal loss never scores",
    symptoms=[SILENT],
    cause="`num_items_in_batch` counts the labels before they are shifted. 5.10 cured that "
    "only for the classes whose names give their kind of loss away, which GPT-2's does not.",
    fix="Hides each row's first label from the count, for a causal language model.",
    affects=releases("transformers", since="4.46.2", open_through=NEWEST),
    meets=common("a causal model under Trainer", Trait.TRANSFORMERS),
    shows_as=[FindingKind.MISCOUNTED],
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the loss and its gradients were too small, by one part in the length of a row.",
    limits="It does not act in evaluation, or if your code counts the labels itself. With a loss "
    "of your own, it acts only if the labels are a copy of `input_ids`, and stops if the first "
    "step shows that your loss scores the first labels or subtracts them from the count.",
    fingerprint=Fingerprint(
        FETCH,
        "transformers.trainer:Trainer._get_num_items_in_batch",
        digests=["8f81a01f1688", "f3a1f740bcb0"],
    ),
)


@contextlib.contextmanager
def _noting_a_causal_model(run: Run) -> Iterator[None]:
    is_left_out = getattr(run.trainer, "_loss_shifts_labels", False)
    model = run.trainer.model
    if run.has_stock_count and not is_left_out and shifts_labels(model) and not has_a_prompt(model):
        from trainfix.patches.transformers._step.first_labels import FirstLabels

        run.first_labels = FirstLabels(run, patch)
    yield


owner.join(patch, around_run=_noting_a_causal_model)
checkpoints.keep(patch)


@patch.wrap(FETCH)
def count_what_is_scored(
    original: Original, self: Any, epoch_iterator: Any, *args: Any, **kwargs: Any
) -> Any:
    run = current_run(self)
    if run is None or run.first_labels is None or not hasattr(epoch_iterator, "__next__"):
        return original(self, epoch_iterator, *args, **kwargs)
    return run.first_labels.fetch(
        lambda batches: original(self, batches, *args, **kwargs), epoch_iterator
    )

from __future__ import annotations

import contextlib
from typing import Any, Iterator

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.transformers._causal import shifts_labels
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
    default=False,
    unpatched="the loss and its gradients were too small, by one part in the length of a row.",
    limits="It changes the logged loss of nearly every causal run, which is why it is opt-in. The "
    "count is left as it is in evaluation. A loss of your own is taken to shift its labels.",
    fingerprint=Fingerprint(
        FETCH,
        "transformers.trainer:Trainer._get_num_items_in_batch",
        digests=["8f81a01f1688", "f3a1f740bcb0"],
    ),
)


@contextlib.contextmanager
def _noting_a_causal_model(run: Run) -> Iterator[None]:
    is_left_out = getattr(run.trainer, "_loss_shifts_labels", False)
    run.skips_first_label = not is_left_out and shifts_labels(run.trainer.model)
    yield


owner.join(patch, around_run=_noting_a_causal_model)


@patch.wrap(FETCH)
def count_what_is_scored(
    original: Original, self: Any, epoch_iterator: Any, *args: Any, **kwargs: Any
) -> Any:
    run = current_run(self)
    if run is None or not run.skips_first_label:
        return original(self, epoch_iterator, *args, **kwargs)
    hidden: list[Any] = []
    with contextlib.ExitStack() as loans:
        fetched = original(self, _shifted(epoch_iterator, loans, hidden), *args, **kwargs)
    if fetched[1] is not None:
        _notice(run, hidden)
    return fetched


def _shifted(batches: Iterator[Any], loans: contextlib.ExitStack, hidden: list[Any]) -> Any:
    from trainfix.patches.transformers._step.labels import labels_of

    def shift(batch: Any) -> Any:
        labels = labels_of(batch)
        is_new = labels is not None and not any(labels is one for _, one in hidden)
        if is_new and labels.dim() > 1:
            hidden.append((labels[..., 0], labels[..., 1:]))
            loans.enter_context(lent(batch, "labels", batch.get("shift_labels", hidden[-1][1])))
        return batch

    return map(shift, batches)


def _notice(run: Run, hidden: list[Any]) -> None:
    from trainfix.patches.transformers._step.labels import IGNORED

    if hidden and (run.trainer.model_accepts_loss_kwargs or run.trainer.compute_loss_func):
        run.trigger_if(patch, sum(first.ne(IGNORED).sum() for first, _ in hidden) > 0)

from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._causal import has_a_prompt
from trainfix.patches.transformers._library import NEWEST
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.run import current_run

TRAINER, SHIFTS = "transformers.trainer:Trainer", "_loss_shifts_labels"

patch = Patch(
    "transformers-prompt-label-uncounted",
    summary="Under prompt tuning, Trainer leaves out of its count a label that the loss scores",
    symptoms=[SILENT],
    cause="Trainer counts no causal row's first label. PEFT's prompt comes before the row, and "
    "predicts it.",
    fix="Has Trainer count every label of such a model.",
    affects=releases("transformers", since="5.10", open_through=NEWEST) & releases("peft"),
    meets=rare("prompt tuning under Trainer"),
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the loss and its gradients were too large, by one part in the length of a row.",
    limits="The count is left as it is for a loss of your own, and in evaluation.",
    fingerprint=Fingerprint(
        f"{TRAINER}._get_num_items_in_batch", digests=["64f8c760b3f8", "80f7b60b694e"]
    ),
)
owner.join(patch)
checkpoints.keep(patch)


@patch.wrap(f"{TRAINER}.get_batch_samples")
def count_the_first_too(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    run = current_run(self)
    is_due = run is not None and run.once(has_a_prompt, self.model) and run.is_stock
    if run is None or not (is_due and run.has_stock_count and getattr(self, SHIFTS, False)):
        return original(self, *args, **kwargs)
    from trainfix.patches.transformers._step.labels import counts_of

    with override_name(vars(self), SHIFTS, not patch.is_on()):
        batches, count = original(self, *args, **kwargs)
    is_of_labels = count is not None and "shift_labels" not in batches[0]
    both = counts_of(batches) if is_of_labels and run.awaits_a_size(patch) else None
    if both is not None:
        run.trigger_if(patch, (both[0] - both[1]) / both[1].clamp(min=1), "the loss")
    return batches, count

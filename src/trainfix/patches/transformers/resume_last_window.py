from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._filling import RESUMED_EPOCH, filling
from trainfix.patches.transformers._run import LOOP, running

patch = Patch(
    "transformers-resume-last-window",
    summary="After a resume in mid-epoch, that epoch's short last window takes no step",
    symptoms=[SILENT],
    cause="Trainer knows an epoch's last batch by its number, but numbers them from the resume on.",
    fix="Fills the window up with empty micro-batches, which never reach the model, so it steps.",
    affects=releases("transformers", since="4.47", fixed="4.57"),
    unpatched="the resumed epoch's last gradients were added to the next epoch's first step, or "
    "lost if there was none.",
    needs=["transformers-mean-of-means", "transformers-window-sized-by-rows"],
    limits="Callbacks get `on_substep_end` for the empty micro-batches, and the epoch that is "
    "logged at that step counts them. Before 4.52 Trainer finds its place in a later epoch than "
    "the first only with `transformers-epoch-tail-dropped`. A subclass with a "
    "`get_batch_samples` of its own is left alone.",
    fingerprint=Fingerprint(LOOP, digests=["95c8fa035b50", "a22a4bb04c91", "ac6849708953"]),
)


@patch.wrap(LOOP)
def step_at_the_epochs_end(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not kwargs.get("resume_from_checkpoint") or self.args.gradient_accumulation_steps == 1:
        return original(self, *args, **kwargs)
    with running(self) as run, filling(run, patch, RESUMED_EPOCH):
        return original(self, *args, **kwargs)

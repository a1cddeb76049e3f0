from __future__ import annotations

import contextlib
from typing import ContextManager

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import filling, owner
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-resume-last-window",
    summary="After a resume in mid-epoch, that epoch's short last window takes no step",
    symptoms=[SILENT],
    cause="Trainer knows an epoch's last batch by its number, but numbers them from the resume on.",
    fix="Makes Trainer count the window as full, so it steps. No method or callback sees a batch "
    "more.",
    affects=releases("transformers", since="4.47", fixed="4.57"),
    meets=common("a mid-epoch resume, accumulation", Trait.ACCUMULATION),
    default_since="0.4.0",
    unpatched="the resumed epoch's last gradients were added to the next epoch's first step, or "
    "lost if there was none.",
    needs=["transformers-accumulation-undivided", "transformers-window-sized-by-rows"],
    limits="A subclass with a `get_batch_samples` of its own is left alone.",
    fingerprint=Fingerprint(owner.LOOP, digests=["95c8fa035b50", "a22a4bb04c91", "ac6849708953"]),
)


def _if_resumed(run: Run) -> ContextManager[None]:
    if not run.is_resumed:
        return contextlib.nullcontext()
    return filling.at_the_end_of(filling.RESUMED_EPOCH, patch, run)


owner.join(patch, around_run=_if_resumed)

from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._filling import STREAM, filling
from trainfix.patches.transformers._run import LOOP, running

patch = Patch(
    "transformers-stream-last-window",
    summary="With accumulation, the end of a stream is added to the next pass's first step",
    symptoms=[SILENT],
    cause="Trainer knows an epoch's last batch by the data's length. A stream has none, so its "
    "short last window takes no step, though its loss is scaled as a whole step's.",
    fix="Fills the window up with empty micro-batches, which never reach the model, so it steps.",
    affects=releases("transformers", since="4.46", fixed="5.27.1"),
    unpatched="the first step of each further pass over the stream took two steps' gradients.",
    needs=["transformers-mean-of-means"],
    limits="Callbacks get `on_substep_end` for the empty micro-batches. A subclass with a "
    "`get_batch_samples` of its own is left alone.",
    fingerprint=Fingerprint(
        LOOP,
        "transformers.trainer:Trainer._run_epoch",
        digests=["5f679816640a", "75df7a0151d6", "83436b92e7ff", "f56f7daab85d"],
    ),
)


@patch.wrap(LOOP)
def step_at_the_streams_end(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.args.gradient_accumulation_steps == 1:
        return original(self, *args, **kwargs)
    with running(self) as run, filling(run, patch, STREAM):
        return original(self, *args, **kwargs)

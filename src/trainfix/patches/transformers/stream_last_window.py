from __future__ import annotations

from functools import partial

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import filling, owner

patch = Patch(
    "transformers-stream-last-window",
    summary="With accumulation, the end of a stream is added to the next pass's first step",
    symptoms=[SILENT],
    cause="Trainer knows an epoch's last batch by the data's length. A stream has none, so its "
    "short last window takes no step, though its loss is scaled as a whole step's.",
    fix="Makes Trainer count the window as full, so it steps. No method or callback sees a batch "
    "more.",
    affects=releases("transformers", since="4.46", fixed="5.27.1"),
    meets=occasional("a stream with accumulation", Trait.ACCUMULATION),
    default_since="0.4.0",
    unpatched="the first step of each further pass over the stream took two steps' gradients.",
    needs=["transformers-accumulation-undivided"],
    limits="A subclass with a `get_batch_samples` of its own is left alone.",
    fingerprint=Fingerprint(
        owner.LOOP,
        "transformers.trainer:Trainer._run_epoch",
        digests=["5f679816640a", "75df7a0151d6", "83436b92e7ff", "f56f7daab85d"],
    ),
)

owner.join(patch, around_run=partial(filling.at_the_end_of, filling.STREAM, patch))

from __future__ import annotations

from typing import Any

from trainfix.core.bug import RaisedElsewhere, Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._library import NEWEST

INIT = "transformers.trainer:Trainer.__init__"

patch = Patch(
    "transformers-tokenizer-argument",
    summary="A script or library written for transformers 4 fails on `Trainer(tokenizer=...)`",
    symptoms=[CRASH],
    cause="5.0 dropped the old name of `processing_class`.",
    fix="Passes it under the new name. Such a trainer has its `tokenizer` attribute too.",
    affects=releases("transformers", since="5.0", open_through=NEWEST),
    meets=common("Trainer(tokenizer=...)"),
    default_since="0.4.0",
    traceback=Traceback(through=r"\b(Seq2Seq)?Trainer(\.__init__|\()"),
    errors=[RaisedElsewhere("Trainer.__init__() got an unexpected keyword argument 'tokenizer'")],
    limits="TRL's trainers have constructors of their own, which are left alone.",
    fingerprint=Fingerprint(INIT, digests=["4f98fc76e73e", "cce14ebdbacc"]),
)


@patch.wrap(INIT)
@patch.wrap("transformers.trainer_seq2seq:Seq2SeqTrainer.__init__", optional=True)
def rename(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    if "tokenizer" in kwargs and kwargs.get("processing_class") is None:
        patch.trigger()
        kwargs["processing_class"] = kwargs.pop("tokenizer")
        vars(self).setdefault("tokenizer", kwargs["processing_class"])
    original(self, *args, **kwargs)

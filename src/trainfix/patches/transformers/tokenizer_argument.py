from __future__ import annotations

from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Attribute, Keyword, Table
from trainfix.patches.transformers._library import NEWEST

INIT = "transformers.trainer:Trainer.__init__"
TRAINERS = [INIT, "transformers.trainer_seq2seq:Seq2SeqTrainer.__init__"]

patch = Table(
    "transformers-tokenizer-argument",
    summary="A script or library written for transformers 4 fails on `Trainer(tokenizer=...)`",
    cause="5.0 dropped the old name of `processing_class`.",
    fix="Passes it under the new name. `trainer.tokenizer` can be read again.",
    affects=releases("transformers", since="5.0", open_through=NEWEST),
    default_since="0.4.0",
    fingerprint=Fingerprint(INIT, digests=["4f98fc76e73e", "cce14ebdbacc"]),
    rows=[
        Keyword("tokenizer", of=TRAINERS, harmless=[None], to="processing_class", keep=True),
        Attribute("transformers.trainer:Trainer.tokenizer", to="processing_class"),
    ],
)

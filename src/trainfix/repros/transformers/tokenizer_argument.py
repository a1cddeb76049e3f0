"""Give Trainer a tokenizer, and see that it pads the batches."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.patches.transformers.tokenizer_argument import patch
from trainfix.repros.changes import Examples
from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import arguments
from trainfix.repros.kit.reproducer import Rank, releases

examples = Examples(patch)
NEW_NAME = releases("transformers", since="4.46")
PADDED = [[2, 3], [4, 0]]


def new_trainer(rank: Rank, kind: str, keyword: str) -> Any:
    import transformers

    args = arguments(rank, kind=transformers.Seq2SeqTrainingArguments)
    return getattr(transformers, kind)(language.llama(), args, **{keyword: language.tokenizer()})


def padded(trainer: Any) -> Any:
    return trainer.data_collator([{"input_ids": [2, 3]}, {"input_ids": [4]}])["input_ids"].tolist()


@examples.of("Trainer(tokenizer=)", gives=[(PADDED, "<p>")] * 2)
def old_keyword(rank: Rank) -> Any:
    trainers = [new_trainer(rank, kind, "tokenizer") for kind in ("Trainer", "Seq2SeqTrainer")]
    return [(padded(trainer), trainer.tokenizer.pad_token) for trainer in trainers]


@examples.of("Trainer.tokenizer", gives="<p>", where=NEW_NAME)
def old_attribute(rank: Rank) -> Any:
    return new_trainer(rank, "Trainer", "processing_class").tokenizer.pad_token


@examples.of(gives=PADDED, where=NEW_NAME)
def new_keyword(rank: Rank) -> Any:
    return padded(new_trainer(rank, "Trainer", "processing_class"))


repro = examples.reproducer(lambda: importlib.import_module("transformers.trainer_seq2seq"))

"""Give Trainer a tokenizer, and see that it pads the batches."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.language import llama
from trainfix.repros.jobs.trainer import arguments
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(lambda: importlib.import_module("transformers.trainer_seq2seq"))


def padded(rank: Rank, kind: str, keyword: str) -> Any:
    import transformers

    args = arguments(rank, kind=transformers.Seq2SeqTrainingArguments)
    trainer = getattr(transformers, kind)(llama(), args, **{keyword: language.tokenizer()})
    rows = trainer.data_collator([{"input_ids": [2, 3]}, {"input_ids": [4]}])["input_ids"].tolist()
    require(rows == [[2, 3], [4, 0]], f"the batch is {rows}")
    require(getattr(trainer, keyword).pad_token == "<p>", "the trainer lost its tokenizer")
    return rows


@repro.case("the old name")
def old_name(rank: Rank) -> None:
    for kind in ("Trainer", "Seq2SeqTrainer"):
        padded(rank, kind, "tokenizer")


@repro.case("the new name", healthy=True, when=releases("transformers", since="4.46"))
def new_name(rank: Rank) -> Any:
    return padded(rank, "Trainer", "processing_class")

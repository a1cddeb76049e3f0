"""Give Trainer a tokenizer, and see that it pads the batches."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _tiny, _trainer

repro = Reproducer(lambda: importlib.import_module("transformers.trainer_seq2seq"))


def padded(rank: Rank, kind: str, keyword: str) -> Any:
    import transformers

    _trainer.stay_in_one_process()
    arguments = transformers.Seq2SeqTrainingArguments(str(rank.scratch), use_cpu=True, report_to=[])
    trainer = getattr(transformers, kind)(
        _tiny.llama(), arguments, **{keyword: _tiny.tokenizer("<p>")}
    )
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

"""See which tokens SFTTrainer's batches hold the model to."""

from __future__ import annotations

import importlib
import pickle
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.trl._trainers import new_trainer

TEXTS = {"a b <e> c <e>": [3, 1, 4, 1], "d <e>": [1]}  # with the tokens that follow the first


def prepare() -> None:
    for module in ("trl.trainer.sft_trainer", "transformers.models.llama.modeling_llama"):
        importlib.import_module(module)


repro = Reproducer(prepare)


def targets(rank: Rank, tokenizer: Any, **keywords: Any) -> list[list[int]]:
    rows, options = [{"text": text} for text in TEXTS], {"dataset_text_field": "text"}
    trainer = new_trainer(rank, "SFT", rows, tokenizer, options, model=language.llama(), **keywords)
    trainer.data_collator = pickle.loads(pickle.dumps(trainer.data_collator))  # as for a worker
    labels = next(iter(trainer.get_train_dataloader()))["labels"][:, 1:].tolist()
    return sorted([label for label in row if label != -100] for row in labels)


@repro.case("pad is EOS")
def pad_is_eos(rank: Rank) -> None:
    got = targets(rank, language.tokenizer("<e>"))
    require(got == sorted(TEXTS.values()), f"the targets are {got}")


@repro.case("a pad of its own, and the user's collator", healthy=True)
def healthy(rank: Rank) -> Any:
    from transformers import DataCollatorForLanguageModeling

    tokenizer = language.tokenizer("<e>")
    collator = DataCollatorForLanguageModeling(tokenizer, mlm=False)
    return [
        targets(rank, language.tokenizer("<p>")),
        targets(rank, tokenizer, data_collator=collator),
    ]

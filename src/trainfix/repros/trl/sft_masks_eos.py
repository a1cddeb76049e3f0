"""See which tokens SFTTrainer's batches hold the model to."""

from __future__ import annotations

import pickle
from typing import Any

from trainfix.repros.jobs import language, texts, trl
from trainfix.repros.kit.reproducer import Rank, require

TEXTS = {"a b <e> c <e>": [3, 1, 4, 1], "d <e>": [1]}  # with the tokens that follow the first
repro = trl.reproducer("SFT")


def targets_of(trainer: Any, first: int = 0) -> list[list[int]]:
    """Of each row of the first batch, from that column on."""
    trainer.data_collator = pickle.loads(pickle.dumps(trainer.data_collator))  # as for a worker
    batch = next(iter(trainer.get_train_dataloader()))
    is_target = batch["labels"] != language.IGNORED
    require(batch["labels"][is_target].equal(batch["input_ids"][is_target]), "labels have moved")
    labels = batch["labels"][:, first:].tolist()
    return sorted([label for label in row if label != language.IGNORED] for row in labels)


def targets(rank: Rank, pad: str, **given: Any) -> list[list[int]]:
    job, rows = trl.SFT._replace(pads_with_eos=pad == "<e>"), [{"text": text} for text in TEXTS]
    return targets_of(trl.new_trainer(rank, job, rows, None, given, dataset_text_field="text"), 1)


@repro.case("pad is EOS")
def pad_is_eos(rank: Rank) -> None:
    got = targets(rank, "<e>")
    require(got == sorted(TEXTS.values()), f"the targets are {got}")


@repro.case("a pad of its own, and the user's collator", healthy=True)
def healthy(rank: Rank) -> Any:
    from transformers import DataCollatorForLanguageModeling

    collator = DataCollatorForLanguageModeling(texts.tokenizer("<e>"), mlm=False)
    return [targets(rank, "<p>"), targets(rank, "<e>", data_collator=collator)]

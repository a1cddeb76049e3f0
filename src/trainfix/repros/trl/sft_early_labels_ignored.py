"""See which tokens SFTTrainer's batches hold the model to, for rows that bring their labels."""

from __future__ import annotations

import pickle
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.sft_masks_eos import prepare

EVEN, UNEVEN = [[2, 3, 4, 5], [6, 7, 5, 2]], [[2, 3, 4, 5], [6, 7, 5]]
# TRL's own collator is `trl-sft-labels-ignored`'s, and pads by the attention mask.
BORROWS_A_COLLATOR = releases("trl", fixed="0.16.1")
repro = Reproducer(prepare)


def targets(rank: Rank, tokens: Any, labels: Any, side: str = "right") -> list[list[int]]:
    """Of rows that skip the trainer's preparation, which differs from release to release."""
    tokenizer, options = (
        language.tokenizer("<p>", padding_side=side),
        {"dataset_text_field": "text"},
    )
    trainer = new_trainer(rank, "SFT", [{"text": "a"}], tokenizer, options, model=language.llama())
    trainer.data_collator = pickle.loads(pickle.dumps(trainer.data_collator))  # as for a worker
    trainer.train_dataset = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels)]
    batch = next(iter(trainer.get_train_dataloader()))
    is_target = batch["labels"] != -100
    require(batch["labels"][is_target].equal(batch["input_ids"][is_target]), "labels have moved")
    return sorted([label for label in row if label != -100] for row in batch["labels"].tolist())


def masked(rows: Any) -> Any:
    return [[-100, -100, *row[2:]] for row in rows]


@repro.case("masked prompts")
def even(rank: Rank) -> None:
    got = targets(rank, EVEN, masked(EVEN))
    require(got == [[4, 5], [5, 2]], f"the targets are {got}")


@repro.case("rows of two lengths, padded on either side")
def uneven(rank: Rank) -> None:
    for side in ("left", "right"):
        got = targets(rank, UNEVEN, masked(UNEVEN), side)
        require(got == [[4, 5], [5]], f"the targets are {got}")


@repro.case("tokens that were truncated without their labels", when=BORROWS_A_COLLATOR)
def truncated(rank: Rank) -> None:
    got = targets(rank, [row[:3] for row in EVEN], masked(EVEN))
    require(got == [[4], [5]], f"the targets are {got}")


@repro.case("a copy of padded tokens, tags and classes", healthy=True, when=BORROWS_A_COLLATOR)
def healthy(rank: Rank) -> Any:
    padded = [[2, 3, 4, 5], [6, 7, 5, 0]]
    runs = [targets(rank, padded, column) for column in (padded, [[1] * 4] * 2, [0, 1])]
    require(runs == [UNEVEN] * 3, f"the targets are {runs}")
    return runs

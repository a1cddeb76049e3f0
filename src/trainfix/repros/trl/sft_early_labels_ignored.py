"""See which tokens SFTTrainer's batches hold the model to, for rows that bring their labels."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import texts, trl
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.sft_masks_eos import targets_of

EVEN, UNEVEN = [[2, 3, 4, 5], [6, 7, 5, 2]], [[2, 3, 4, 5], [6, 7, 5]]
# TRL's own collator is `trl-sft-labels-ignored`'s, and pads by the attention mask.
BORROWS_A_COLLATOR = releases("trl", fixed="0.16.1")
repro = trl.reproducer("SFT")


def targets(rank: Rank, tokens: Any, labels: Any, side: str = "right") -> list[list[int]]:
    """Of rows that skip the trainer's preparation, which differs from release to release."""
    tokenizer = texts.tokenizer(padding_side=side)
    trainer = trl.new_trainer(rank, trl.SFT, [{"text": "a"}], tokenizer, dataset_text_field="text")
    trainer.train_dataset = [{"input_ids": x, "labels": y} for x, y in zip(tokens, labels)]
    return targets_of(trainer)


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

"""See which tokens SFTTrainer's batches hold the model to, for rows that bring their labels."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.sft_masks_eos import targets_of

ROWS = [[2, 3, 4, 5], [6, 7, 5]]
TAKES_TOKENS = releases("trl", since="0.16")
IGNORES_THE_COLUMN = releases("trl", since="0.16.1", fixed="0.19")
repro = trl.reproducer("SFT")


def targets(rank: Rank, rows: Any) -> list[list[int]]:
    return targets_of(trl.new_trainer(rank, trl.SFT, rows))


@repro.case("masked prompts", when=TAKES_TOKENS)
def masked(rank: Rank) -> None:
    got = targets(rank, [{"input_ids": row, "labels": [-100, -100, *row[2:]]} for row in ROWS])
    require(got == [[4, 5], [5]], f"the targets are {got}")


@repro.case("a column of tags, or of shifted labels", healthy=True, when=IGNORES_THE_COLUMN)
def left_over(rank: Rank) -> Any:
    columns = [[[1] * len(row) for row in ROWS], [[*row[1:], -100] for row in ROWS]]
    for column in columns:
        got = targets(rank, [{"input_ids": x, "labels": y} for x, y in zip(ROWS, column)])
        require(got == sorted(ROWS), f"the targets are {got}")
    return got


@repro.case("no labels, and a class for each row", healthy=True, when=TAKES_TOKENS)
def healthy(rank: Rank) -> Any:
    extras: list[dict[str, int]] = [{}, {"labels": 1}]
    return [targets(rank, [{"input_ids": row, **extra} for row in ROWS]) for extra in extras]

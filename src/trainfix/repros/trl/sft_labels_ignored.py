"""See which tokens SFTTrainer's batches hold the model to, for rows that bring their labels."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.sft_masks_eos import prepare

ROWS = [[2, 3, 4, 5], [6, 7, 5]]
# The collator before that cannot pad a `labels` column.
HAS_OWN_COLLATOR = releases("trl", since="0.16.1")
IGNORES_THE_COLUMN = releases("trl", since="0.16.1", fixed="0.19")
repro = Reproducer(prepare)


def targets(rank: Rank, rows: Any) -> list[list[int]]:
    trainer = new_trainer(rank, "SFT", rows, language.tokenizer("<p>"), {}, model=language.llama())
    labels = next(iter(trainer.get_train_dataloader()))["labels"].tolist()
    return sorted([label for label in row if label != -100] for row in labels)


@repro.case("masked prompts", when=HAS_OWN_COLLATOR)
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


@repro.case("no labels, and a class for each row", healthy=True, when=HAS_OWN_COLLATOR)
def healthy(rank: Rank) -> Any:
    extras: list[dict[str, int]] = [{}, {"labels": 1}]
    return [targets(rank, [{"input_ids": row, **extra} for row in ROWS]) for extra in extras]

"""Collate rows that end in EOS, and compare the labels with the rows."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

ROWS = [[2, 1, 3, 1], [4, 1]]
repro = Reproducer(lambda: importlib.import_module("transformers.data.data_collator"))


def labels(rows: list[list[int]], pad: str, masks: bool = True, **options: Any) -> Any:
    from transformers import DataCollatorForLanguageModeling

    collate = DataCollatorForLanguageModeling(language.tokenizer(pad, **options), mlm=False)
    examples = [{"input_ids": row, "attention_mask": [1] * len(row)} for row in rows]
    return collate(examples if masks else [{"input_ids": row} for row in rows])["labels"].tolist()


@repro.case("pad is EOS")
def pad_is_eos(rank: Rank) -> None:
    for masks in (True, False):
        got = labels(ROWS, "<e>", masks)
        require(got == [ROWS[0], [*ROWS[1], -100, -100]], f"the labels are {got}")
    got = labels(ROWS, "<e>", padding_side="left")
    require(got == [ROWS[0], [-100, -100, *ROWS[1]]], f"padded on the left, the labels are {got}")


@repro.case("a pad of its own, and rows that came padded", healthy=True)
def healthy(rank: Rank) -> Any:
    return [labels(ROWS, "<p>"), labels([[2, 3, 1, 1], [1, 2, 3, 4]], "<e>", masks=False)]


@repro.case("rows that came padded, with a mask that does not show it", healthy=True)
def attended_padding(rank: Rank) -> Any:
    return [labels([[2, 3, 1, 1, 1], [1, 1, 1, 2, 3]], "<e>"), labels([[2]], "<e>")]

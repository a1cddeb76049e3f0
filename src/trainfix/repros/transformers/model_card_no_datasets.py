"""Write a model card for a run with no named dataset."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


def write(rank: Rank, datasets: Any, words: str) -> str:
    new_trainer(rank).create_model_card(dataset=datasets, dataset_tags=datasets)
    card = (rank.scratch / "run/README.md").read_text(encoding="utf-8")
    require(words in card, f"the card is {card}")
    return card


repro.case("an empty list")(partial(write, datasets=[], words="on an unknown dataset"))
repro.case("two datasets", healthy=True)(
    partial(write, datasets=["a", "b"], words="the b datasets")
)

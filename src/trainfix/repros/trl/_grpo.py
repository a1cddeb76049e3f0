"""Construct a GRPO trainer that draws two short completions of each prompt."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.trl import _trainers

GENERATIONS, ANSWER = 2, 3


def prepare() -> None:
    importlib.import_module("transformers.trainer")


def new_trainer(rank: Rank, rewards: Sequence[float], **options: Any) -> Any:
    """Whatever the completions are, they get these rewards."""
    language.llama().save_pretrained(rank.scratch / "model")
    return _trainers.new_trainer(
        rank,
        "GRPO",
        [{"prompt": "a"}],
        language.tokenizer("<p>", padding_side="left"),
        {"num_generations": GENERATIONS, "max_completion_length": ANSWER, **options},
        model=str(rank.scratch / "model"),
        reward_funcs=lambda **_: list(rewards),
    )

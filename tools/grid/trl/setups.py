"""The ways in which the grid sets TRL's trainers up."""

from __future__ import annotations

from typing import NamedTuple

from tools.grid.pairwise import Choices, Row
from trainfix.core.gate import releases

STEPS = 3  # in one epoch
_HAS = {"GRPO": releases("trl", since="0.15"), "Reward": releases("trl", since="0.12")}


class Setup(NamedTuple):
    kind: str
    rows: str = "even"
    accumulation: int = 1
    padding: str = "own"  # or with the token that ends a text
    checkpointing: bool = False
    lora: bool = False
    resume: bool = False


CHOICES: Choices = {
    "kind": ("SFT", "DPO", "GRPO", "Reward"),
    "rows": ("even", "uneven"),
    "accumulation": (1, 2),
    "padding": ("own", "eos"),
    "checkpointing": (False, True),
    "lora": (False, True),
    "resume": (False, True),
}


def allowed(row: Row) -> bool:
    kind = row.get("kind", "SFT")
    # A reward is read at the last token that is not padding, and GRPO's texts never end.
    if kind in ("GRPO", "Reward") and row.get("padding") == "eos":
        return False
    return kind not in _HAS or _HAS[kind].covers_installed()

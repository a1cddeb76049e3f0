"""Where the grid of saves runs: where Trainer's does."""

from __future__ import annotations

from dataclasses import replace

from tools.grid.suite import Exemption
from tools.grid.trainer.suite import SUITE as TRAINER

ALONE_UNDER_ZERO3 = "stage=3 .*ranks=2 export=rank-0"

SUITE = replace(
    TRAINER,
    cases="tools.grid.saves.cases",
    hidden={},
    exemptions=[
        Exemption("transformers-zero3-empty-weights", f"{ALONE_UNDER_ZERO3}(?! lora)"),
        Exemption("peft-zero3-empty-adapter", f"{ALONE_UNDER_ZERO3} lora"),
    ],
)

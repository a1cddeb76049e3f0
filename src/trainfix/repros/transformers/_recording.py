"""Run Trainer on a model that notes each row that it is given."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.transformers._cpu import on_the_cpu
from trainfix.repros.transformers._trainer import stay_in_one_process


def prepare() -> None:
    importlib.import_module("transformers.trainer")


class Recorder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen: list[float] = []

    def forward(self, row: torch.Tensor) -> Any:
        self.seen += row.tolist()
        return {"loss": (self.weight * row * torch.rand(())).mean()}  # it draws, as dropout does


def rows_seen(rank: Rank, rows: Any, resume_at: int | None = None, **options: Any) -> list[float]:
    from transformers import Trainer, TrainingArguments

    stay_in_one_process()
    quiet = {**on_the_cpu(), "report_to": [], "disable_tqdm": True}
    arguments = TrainingArguments(
        str(rank.scratch), per_device_train_batch_size=2, num_train_epochs=2, **quiet, **options
    )
    model = Recorder()
    checkpoint = None if resume_at is None else str(rank.scratch / f"checkpoint-{resume_at}")
    Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=checkpoint)
    return model.seen

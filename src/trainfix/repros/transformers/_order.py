"""The order in which Trainer gives a model its rows."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.jobs.trainer import checkpoint, new_trainer, trained
from trainfix.repros.kit.reproducer import Rank

SHUFFLED = trainer_job(order="random", batch=2)


class Recorder(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(1))
        self.seen: list[float] = []

    def forward(self, row: torch.Tensor) -> Any:
        self.seen += row.tolist()
        return {"loss": (self.weight * row * torch.rand(())).mean()}  # it draws, as dropout does


def rows_seen(
    rank: Rank, rows: Any, resume_at: int | None = None, job: Job = SHUFFLED, **options: Any
) -> list[float]:
    """By default in two epochs. options: those of `new_trainer`."""
    model, options = Recorder(), {"num_train_epochs": 2, **options}
    trained(new_trainer(rank, job, model, rows, **options), checkpoint(rank, resume_at))
    return model.seen

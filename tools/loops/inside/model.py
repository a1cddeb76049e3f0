"""The data, the objective and the model of every loop."""

from __future__ import annotations

from typing import Any, Collection, NamedTuple

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.job import Job


class Data(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor


def data_of(job: Job, batch: int, rank: int, part: int = 0) -> Data:
    """Each `part` of a micro-batch has data of its own.

    Clipping hides a gradient of the wrong size, so there the first step's is too small to clip.
    """
    is_small = job.clipping and not job.clips_at_once and batch < job.accumulation
    return Data(*models.batch(batch + 100 * part, rank) * (0.25 if is_small else 1))


def objective(job: Job, logits: Any, targets: Any, count: Any = None) -> Any:
    """One micro-batch's loss. With the count of the step's targets, its share of the step."""
    errors, formula = (logits - targets).pow(2), job.formula
    if formula == "tasks":  # the data picks one
        formula = "masked" if targets.flatten()[0] > 0 else "mean"
    if formula in ("masked", "sum"):
        mask = (targets > -0.1).float()
        loss = (errors * mask).sum() / mask.sum() if formula == "masked" else errors.sum() / 16
        return loss if count is None else loss * (targets.numel() / count)
    parts = (errors, (logits - targets / 2).pow(2))
    first, second = (part.mean() if count is None else part.sum() / count for part in parts)
    if formula == "heads":
        return torch.stack([first, second]).mean()
    return {"mean": first, "terms": first + 0.3 * second, "halves": 0.5 * first + 0.5 * second}[
        formula
    ]


def attacked(inputs: torch.Tensor) -> torch.Tensor:
    """What an adversarial second backward trains on."""
    return inputs.flip(-1)


class Model(models.Model):
    """It is given its data, and leaves out the layers that the script names."""

    def __init__(self, job: Job) -> None:
        super().__init__(job)
        self.skipped: Collection[int] = ()
        if not job.groups.startswith("frozen"):
            self.fixed = torch.nn.Identity()

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor | None = None) -> Any:
        return self.through_the_layers(inputs, targets)

    def through_the_layers(self, inputs: torch.Tensor, targets: torch.Tensor | None = None) -> Any:
        route = [number for number in self.route(0, 0) if number not in self.skipped]
        return self.run(route, inputs.float(), targets)

    def objective(self, logits: torch.Tensor, targets: torch.Tensor) -> Any:
        return objective(self.job, logits, targets)

    def loss_on(self, call: Any, data: Data) -> Any:
        return self.loss(call, *data, aim=data.targets)


def decaying(optimizer: torch.optim.Optimizer) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.75**step)

"""The reference: plain PyTorch in one process, which does the work of every rank."""

from __future__ import annotations

import contextlib
import copy
from pathlib import Path
from typing import Any, ContextManager, Sequence

import torch

from tools.loops.inside.model import Model, decaying
from tools.loops.inside.trainee import Trainee
from tools.loops.jobs import TRAINER
from trainfix.repros.jobs.deepspeed.optimizers import optimizer_of
from trainfix.repros.jobs.deepspeed.reference import dtype_of
from trainfix.repros.jobs.job import CLIP_NORM, Job
from trainfix.repros.training import Weights, plain_step, weights_of


class Plain(Trainee):
    """Mixed precision: the model sees the optimizer's weights rounded. Gradients stay float32."""

    def __init__(self, job: Job, ranks: Sequence[int]) -> None:
        self._checkpoints: dict[Path, Any] = {}
        super().__init__(job, ranks)

    def start(self) -> None:
        self.call = self.model = Model(self.job)
        self._master = Model(self.job)
        self.optimizer = optimizer_of(self._master, self.job)
        self._full_rates = [group["lr"] for group in self.groups()]
        self._steps = 0
        self._scheduler = decaying(self.optimizer) if self.job.scheduler == "lambda" else None
        self._follow_schedule()

    def backward(self, loss: torch.Tensor, by_tensor: bool = False, retain: bool = False) -> None:
        (loss / (self.job.accumulation * self.job.ranks)).backward(retain_graph=retain)

    def reducing_by_hand(self, instead: bool) -> ContextManager[object]:
        return contextlib.nullcontext()  # the sum over the ranks is already there

    def step(self) -> None:
        gradients = self.gradients()
        if not self.job.deepspeed:  # by design, DeepSpeed steps an unused weight on zeros
            gradients = {n: w.grad for n, w in self.trainable().items() if w.grad is not None}
        self.zero_grad("engine")
        if self.job.is_fp16 and not all(
            gradient.isfinite().all() for gradient in gradients.values()
        ):
            return
        for name, master in self._master.named_parameters():
            master.grad = gradients.get(name)
        plain_step(self.optimizer, self._scheduler, CLIP_NORM if self.job.clipping else None)()
        self._steps += 1
        self._follow_schedule()
        self._round_into_model()

    def zero_grad(self, by: str) -> None:
        for weight in self.model.parameters():
            weight.grad = None

    def gradients(self) -> Weights:
        return {
            name: torch.zeros_like(weight) if weight.grad is None else weight.grad.clone()
            for name, weight in self.trainable().items()
        }

    def set_gradient(self, name: str, gradient: torch.Tensor) -> None:
        self.trainable()[name].grad = gradient.clone()

    def save(self, folder: Path) -> None:
        parts = (self._master, self.optimizer, self._scheduler)
        states = [None if part is None else part.state_dict() for part in parts]
        self._checkpoints[folder] = copy.deepcopy((*states, self._steps))

    def load(self, folder: Path, part: str) -> None:
        weights, optimizer, scheduler, steps = self._checkpoints[folder]
        self._master.load_state_dict(weights)
        self._round_into_model()
        if part != "weights":
            self._steps = steps
            self._follow_schedule()
            if self._scheduler is not None:
                self._scheduler.load_state_dict(scheduler)
        if part == "all":
            self.optimizer.load_state_dict(optimizer)

    def weights(self) -> Weights:
        return weights_of(self._master)

    def masters(self) -> Weights:
        return self.weights()

    def _round_into_model(self) -> None:
        for weight, master in zip(self.model.parameters(), self._master.parameters()):
            weight.data.copy_(master.data.to(dtype_of(self.job)))

    def _follow_schedule(self) -> None:
        """The schedules that are a function of the steps taken."""
        if self.job.scheduler == "WarmupLR":
            share = 0.25 if self._steps < 2 else 1.0  # DeepSpeed's schedules count from -1
        elif self.job.framework == TRAINER and self._scheduler is None:
            share = 1.0  # Trainer always has a schedule; this is its constant one
        else:
            return
        for group, rate in zip(self.groups(), self._full_rates):
            group["lr"] = rate * share

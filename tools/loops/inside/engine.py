"""A model trained by DeepSpeed's engine."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator

import torch

from tools.loops.inside.model import Model, decaying
from tools.loops.inside.trainee import Trainee
from trainfix.repros.jobs.deepspeed import driver, startup, stepping
from trainfix.repros.jobs.deepspeed.optimizers import optimizer_of
from trainfix.repros.jobs.job import Job
from trainfix.repros.jobs.models import WIDTH
from trainfix.repros.training import Weights

_LOAD_OPTIONS = {
    "all": {},
    "no-optimizer": {"load_optimizer_states": False},
    "weights": {"load_module_only": True},
}


def config_of(job: Job) -> dict[str, Any]:
    # A small scale, because a stale gradient is divided by it again, and could go unseen.
    fp16 = {"enabled": job.is_fp16, "initial_scale_power": 3, "hysteresis": 1}
    return {**driver.config_of(job), "train_micro_batch_size_per_gpu": 1, "fp16": fp16}


class Engine(Trainee):
    def start(self) -> None:
        job = self.job
        self.model, config = Model(job), config_of(job)
        optimizer = optimizer_of(self.model, job)
        if job.scheduler == "WarmupLR":  # from a quarter, as a rate of zero would hide two steps
            rates = [group["lr"] for group in optimizer.param_groups]
            lowest = [rate / 4 for rate in rates]
            params = {"warmup_min_lr": lowest, "warmup_max_lr": rates, "warmup_num_steps": 2}
            config["scheduler"]["params"] = params
        scheduler = decaying(optimizer) if job.scheduler == "lambda" else None
        engine = startup.initialize(self.model, config, optimizer=optimizer, lr_scheduler=scheduler)
        self.call = self.engine = engine
        self.optimizer, self.device = engine.optimizer, engine.device

    @contextlib.contextmanager
    def micro_batch(self, last: bool, counts: bool) -> Iterator[None]:
        with stepping.micro_batch(self.engine, self.job, last):
            yield
        if stepping.style_of(self.job) == "engine" and counts and not last:
            self.engine.step()

    def backward(self, loss: torch.Tensor, by_tensor: bool = False, retain: bool = False) -> None:
        options = {"retain_graph": True} if retain else {}
        if by_tensor and not hasattr(type(self.engine), "scale"):
            # The engine knows nothing of this call, so the loop scales the loss.
            (loss / self.job.accumulation * self._loss_scale()).backward(**options)
        else:
            stepping.backward(self.engine, self.job, loss, by_tensor, **options)

    @contextlib.contextmanager
    def reducing_by_hand(self, instead: bool) -> Iterator[None]:
        self.engine.enable_backward_allreduce = not instead
        yield
        self.engine.enable_backward_allreduce = True
        if not getattr(self.engine, "inside_no_sync_ctxt", False):
            self.engine.allreduce_gradients()

    def step(self) -> None:
        self.engine.step()

    def zero_grad(self, by: str) -> None:
        {"engine": self.engine, "optimizer": self.optimizer, "model": self.model}[by].zero_grad()

    def gradients(self) -> Weights:
        import deepspeed.utils

        found = {}
        for name, weight in self.trainable().items():
            gradient = deepspeed.utils.safe_get_full_grad(weight) if self.job.stage else weight.grad
            shape = (WIDTH - 1,) if name.startswith("bias") else (WIDTH, WIDTH)
            gradient = torch.zeros(shape) if gradient is None else gradient.float().cpu()
            found[name] = gradient / self._loss_scale()
        return found

    def set_gradient(self, name: str, gradient: torch.Tensor) -> None:
        import deepspeed.utils

        weight, gradient = self.trainable()[name], gradient.to(self.device)
        if self.job.stage:
            deepspeed.utils.safe_set_full_grad(weight, gradient * self._loss_scale())
        else:
            weight.grad = gradient.clone()

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), tag="loop")
        torch.distributed.barrier()

    def load(self, folder: Path, part: str) -> None:
        self.engine.load_checkpoint(str(folder), tag="loop", **_LOAD_OPTIONS[part])

    def _loss_scale(self) -> Any:
        if not self.job.is_fp16:
            return 1
        holder = getattr(self.optimizer, "loss_scale_config", self.optimizer)
        return getattr(holder, "cur_scale", None) or self.optimizer.loss_scale

"""A model trained by DeepSpeed's engine."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Iterator

import torch

from tools.loops.inside import zero
from tools.loops.inside.model import Model, decaying, sgd
from tools.loops.inside.trainee import Trainee
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.models import WIDTH
from trainfix.repros.training import Weights

_LOAD_OPTIONS = {
    "all": {},
    "no-optimizer": {"load_optimizer_states": False},
    "weights": {"load_module_only": True},
}


class Engine(Trainee):
    def start(self) -> None:
        setup = self.setup
        self.model = Model(setup)
        optimizer = sgd(self.model)
        self._engine_divides = setup.style in ("counted", "marked", "prescaled")
        config = zero.config(setup, setup.accumulation if self._engine_divides else 1)
        if setup.scheduler == "warmup":
            config["scheduler"] = zero.warmup([group["lr"] for group in optimizer.param_groups])
        scheduler = decaying(optimizer) if setup.scheduler == "lambda" else None
        engine = startup.initialize(self.model, config, optimizer=optimizer, lr_scheduler=scheduler)
        self.call = self.engine = engine
        self.optimizer = engine.optimizer

    @contextlib.contextmanager
    def micro_batch(self, last: bool, counts: bool) -> Iterator[None]:
        style = self.setup.style
        if style in ("marked", "prescaled", "manual"):
            self.engine.set_gradient_accumulation_boundary(last)
        with self.engine.no_sync() if style == "no-sync" and not last else contextlib.nullcontext():
            yield
        if style == "counted" and counts and not last:
            self.engine.step()

    def backward(self, loss: torch.Tensor, by_tensor: bool = False, retain: bool = False) -> None:
        share = loss / self.setup.accumulation
        given = loss if self._engine_divides else share
        options = {"retain_graph": True} if retain else {}
        if by_tensor or self.setup.backward == "tensor":
            if hasattr(type(self.engine), "scale"):
                self.engine.scale(given).backward(**options)
            else:  # the engine knows nothing of this call, so the loop scales the loss
                (share * self._loss_scale()).backward(**options)
        elif self.setup.style == "prescaled":
            self.engine.backward(share, scale_wrt_gas=False, **options)
        else:
            self.engine.backward(given, **options)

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
            gradient = (
                deepspeed.utils.safe_get_full_grad(weight) if self.setup.stage else weight.grad
            )
            shape = (WIDTH - 1,) if name.startswith("bias") else (WIDTH, WIDTH)
            found[name] = (
                torch.zeros(shape) if gradient is None else gradient.float() / self._loss_scale()
            )
        return found

    def set_gradient(self, name: str, gradient: torch.Tensor) -> None:
        import deepspeed.utils

        weight = self.trainable()[name]
        if self.setup.stage:
            deepspeed.utils.safe_set_full_grad(weight, gradient * self._loss_scale())
        else:
            weight.grad = gradient.clone()

    def save(self, folder: Path) -> None:
        self.engine.save_checkpoint(str(folder), tag="loop")
        torch.distributed.barrier()

    def load(self, folder: Path, part: str) -> None:
        self.engine.load_checkpoint(str(folder), tag="loop", **_LOAD_OPTIONS[part])

    def _loss_scale(self) -> Any:
        if not self.setup.is_fp16:
            return 1
        holder = getattr(self.optimizer, "loss_scale_config", self.optimizer)
        return getattr(holder, "cur_scale", None) or self.optimizer.loss_scale

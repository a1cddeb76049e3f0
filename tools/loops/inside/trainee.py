"""What a loop can ask of whoever trains its model: a framework, or plain PyTorch."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, Callable, ContextManager, Sequence

import torch

from tools.loops.inside.model import Data, Model
from trainfix.repros.jobs.deepspeed import masters, startup
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Wrong
from trainfix.repros.training import Weights


class Trainee:
    """A subclass provides what the operations of its framework use."""

    model: Model
    call: Callable[..., Any]  # the model, or what wraps it
    optimizer: Any
    device: Any = "cpu"  # for the data that the script gives it
    has_saved_random_state = True  # after a load, where the framework promises that

    def __init__(self, job: Job, ranks: Sequence[int]) -> None:
        self.job = job
        self.ranks = ranks  # those whose work this process does
        self._frozen: dict[int, bool] = {}
        self.start()

    def start(self) -> None:
        """Build a new model, and all that trains it."""
        raise NotImplementedError

    def freeze_again(self) -> None:
        """After a new start, as the script would."""
        for layer, frozen in self._frozen.items():
            self.set_frozen(layer, frozen)

    def micro_batch(self, last: bool, counts: bool) -> ContextManager[object]:
        """Surrounds a micro-batch's forward and backward calls."""
        return contextlib.nullcontext()

    def backward(self, loss: torch.Tensor, by_tensor: bool = False, retain: bool = False) -> None:
        raise NotImplementedError

    def reducing_by_hand(self, instead: bool) -> ContextManager[object]:
        raise NotImplementedError

    def step(self) -> None:
        raise NotImplementedError

    def zero_grad(self, by: str) -> None:
        raise NotImplementedError

    def gradients(self) -> Weights:
        """The step's gradient of each trainable weight: whole, averaged and unscaled."""
        raise NotImplementedError

    def set_gradient(self, name: str, gradient: torch.Tensor) -> None:
        raise NotImplementedError

    def save(self, folder: Path) -> None:
        raise NotImplementedError

    def load(self, folder: Path, part: str) -> None:
        raise NotImplementedError

    def weights(self) -> Weights:
        """Whole copies of the model's weights."""
        return startup.full_weights(self.model)

    def masters(self) -> Weights:
        """In half precision: the optimizer's float32 copies, or none if the model has others."""
        engine: Any = self.call
        weights = self.weights()
        if not all(torch.isfinite(weight).all() for weight in weights.values()):
            return weights
        try:
            return masters.master_weights(self.model, engine.optimizer)
        except Wrong:
            return {}

    def groups(self) -> list[dict[str, Any]]:
        return list(self.optimizer.param_groups)

    def trainable(self) -> Weights:
        return {
            name: parameter
            for name, parameter in self.model.named_parameters()
            if parameter.requires_grad
        }

    def set_frozen(self, layer: int, frozen: bool) -> None:
        self._frozen[layer] = frozen
        self.model.layers[layer].requires_grad_(not frozen)

    def evaluate(self, data: Data) -> Any:
        wrapper: Any = self.call
        wrapper.eval()
        with torch.no_grad():
            loss = self.model.loss_on(wrapper, data)
        wrapper.train()
        return loss

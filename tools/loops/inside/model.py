"""The model of every loop, and its optimizer."""

from __future__ import annotations

from typing import Any, Callable, Collection, NamedTuple

import torch
from torch.utils.checkpoint import checkpoint

from tools.loops.setups import Setup
from trainfix.repros.jobs import models
from trainfix.repros.jobs.models import WIDTH, Layer

RATES = 0.25, 0.125  # of the two groups
CLIP_NORM = 0.3  # above the first step's gradient norm, and below the later ones'


class Data(NamedTuple):
    inputs: torch.Tensor
    targets: torch.Tensor


def data_of(setup: Setup, batch: int, rank: int, part: int = 0) -> Data:
    """Each `part` of a micro-batch has data of its own.

    Clipping hides a gradient of the wrong size, so there the first step's is too small to clip.
    """
    is_small = setup.clipping and not setup.clips_at_once and batch < setup.accumulation
    return Data(*models.batch(batch + 100 * part, rank) * (0.25 if is_small else 1))


def objective(setup: Setup, logits: Any, targets: Any, count: Any = None) -> Any:
    """One micro-batch's loss. With the count of the step's targets, its share of the step."""
    errors, formula = (logits - targets).pow(2), setup.formula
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


class Bias(torch.nn.Module):
    """Has an odd number of elements, so that partitions need padding."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.full((WIDTH - 1,), 0.125))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return hidden + torch.nn.functional.pad(self.weight.float(), (0, 1))


class Model(torch.nn.Module):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.setup = setup
        self.skipped: Collection[int] = ()
        self.layers = torch.nn.ModuleList(map(Layer, range(4 + (setup.weights == "unused"))))
        self.bias = Bias()
        has_fixed = setup.groups in ("frozen", "outside")
        self.fixed = Layer(5).requires_grad_(False) if has_fixed else None
        if setup.weights == "tied":
            self.layers[3].weight = self.layers[0].weight
        if setup.weights == "frozen":
            self.layers[0].requires_grad_(False)

    def logits(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = inputs.float() if self.fixed is None else self.fixed(inputs.float())
        for number in (0, 1, 2, 1, 3) if self.setup.weights == "shared" else range(4):
            if number not in self.skipped:
                hidden = hidden + self._through(self.layers[number], hidden) / 2
        if self.setup.output == "side-loss":  # as a router keeps its balancing loss
            self.side_loss = hidden.pow(2).mean()
        logits: torch.Tensor = self.bias(hidden)
        return logits

    def _through(self, layer: Layer, hidden: torch.Tensor) -> Any:
        recomputes = self.setup.weights == "recomputed" and hidden.requires_grad
        if recomputes and torch.is_grad_enabled():
            return checkpoint(layer, hidden, use_reentrant=True)
        return layer(hidden)

    def forward(self, inputs: torch.Tensor, targets: torch.Tensor | None = None) -> Any:
        logits = self.logits(inputs)
        if targets is None or self.setup.output in ("logits", "side-loss"):
            return logits
        loss = objective(self.setup, logits, targets)
        outputs = {"tuple": (loss, logits), "dict": {"loss": loss, "logits": logits}}
        return outputs.get(self.setup.output, loss)

    def loss(self, call: Callable[..., Any], data: Data) -> Any:
        """What a loop makes of the output of `call`: this model, or what wraps it."""
        output, kind = call(*data), self.setup.output
        if kind in ("loss", "tuple"):
            return output if kind == "loss" else output[0]
        if kind == "dict":  # the logits reach the loss twice: inside the model, and here
            return output["loss"] + output["logits"].pow(2).mean() / 4
        side_loss = self.side_loss / 2 if kind == "side-loss" else 0
        return (output - data.targets).pow(2).mean() + side_loss


def sgd(model: Model) -> torch.optim.Optimizer:
    """Adam would hide a gradient of the wrong size."""
    setup = model.setup
    weights = [
        parameter for name, parameter in model.named_parameters() if not name.startswith("fixed")
    ]
    shares = [weights] if setup.groups == "one" else [weights[0::2], weights[1::2]]
    groups = [{"params": share, "lr": rate} for share, rate in zip(shares, RATES)]
    if setup.groups in ("empty", "frozen"):
        idle = [] if model.fixed is None else [model.fixed.weight]
        groups.insert(1, {"params": idle, "lr": RATES[1]})
    momentum, decay = 0.5 * setup.momentum, 0.1 * setup.decay
    return torch.optim.SGD(groups, lr=RATES[0], momentum=momentum, weight_decay=decay)


def decaying(optimizer: torch.optim.Optimizer) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.75**step)

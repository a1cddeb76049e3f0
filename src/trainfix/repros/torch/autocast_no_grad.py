"""Run without gradients, then with, in one autocast block. The reference skips the first."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(lambda: importlib.import_module("torch.utils.checkpoint"))
case = partial(repro.case, when=releases("torch", since="2.1"))
LAYERS = 8
Peek = Callable[[Any, torch.Tensor], object]


class Linears(training.Net):
    def __init__(self) -> None:
        super().__init__()
        for number, layer in enumerate(self.layers):
            self.layers[number] = torch.nn.Linear(training.WIDTH, training.WIDTH, bias=False)
            self.layers[number].weight = layer.weight


def gradients(peek: Peek, after_layers: int) -> str:
    """Each layer is used twice, so that a cast which is no longer shared changes the rounding."""
    model, hidden = Linears(), training.batch(0, 0)[0].requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        for number, layer in enumerate([*model.layers, *model.layers]):
            if number == after_layers:
                peek(model, hidden)
            hidden = layer(hidden)
        if after_layers == LAYERS:
            peek(model, hidden)
    hidden.float().pow(2).sum().backward()
    missing = [name for name, weight in model.named_parameters() if weight.grad is None]
    require(not missing, f"{missing} got no gradient")
    return training.digest({name: weight.grad for name, weight in model.named_parameters()})


def under(*blocks: Callable[[], Any]) -> Peek:
    def peek(model: Any, hidden: torch.Tensor) -> object:
        if not blocks:
            return model.transform(hidden, 0, 0)
        with blocks[0]():
            return under(*blocks[1:])(model, hidden)

    return peek


def checkpointed(model: Any, hidden: torch.Tensor) -> object:
    return torch.utils.checkpoint.checkpoint(partial(under(), model), hidden, use_reentrant=True)


def same_gradients(rank: Rank, peek: Peek, places: tuple[int, ...] = (0, 2, 4)) -> str:
    want = gradients(under(), after_layers=-1)
    for place in places:
        require(
            gradients(peek, place) == want, f"a look after {place} layers changes the gradients"
        )
    return want


@case("every way to turn gradients off, before, while and after the weights are cast")
def every_way(rank: Rank) -> None:
    cached = partial(torch.autocast, "cpu", torch.bfloat16, cache_enabled=True)
    for peek in (
        under(torch.no_grad),
        under(partial(torch.set_grad_enabled, False)),
        under(torch.inference_mode),
        under(torch.no_grad, cached),
        under(torch.no_grad, torch.enable_grad, torch.no_grad),
        torch.no_grad()(under()),
        checkpointed,
    ):
        same_gradients(rank, peek)


@case("gradients turned on inside a block that began without")
def began_without(rank: Rank) -> None:
    model = Linears()
    for step in range(2):
        with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
            model(step, 0)
            with torch.enable_grad():
                require(model(step, 0).requires_grad, "the loss has no gradient")


@case("a look at weights that are cast already, and one at a teacher", healthy=True)
def healthy(rank: Rank) -> list[str]:
    teacher, look = Linears(), under(torch.no_grad)
    return [
        same_gradients(rank, look, places=(4, 6, LAYERS)),
        same_gradients(rank, lambda model, hidden: look(teacher, hidden)),
    ]

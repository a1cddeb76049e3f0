"""Run without gradients, then with, in one autocast block. The reference skips the first."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(lambda: importlib.import_module("torch.utils.checkpoint"))
case = partial(repro.case, when=releases("torch", since="2.1"))
LAYERS = 8
Peek = Callable[[Any, torch.Tensor], object]


class Linears(models.Net):
    def __init__(self) -> None:
        super().__init__()
        for number, layer in enumerate(self.layers):
            self.layers[number] = torch.nn.Linear(models.WIDTH, models.WIDTH, bias=False)
            self.layers[number].weight = layer.weight
        placed(self)


def inputs() -> torch.Tensor:
    return placed(models.batch(0, 0)[0])


def autocast(**options: Any) -> Any:
    """To fp16 on a GPU, and to bf16 on the CPU."""
    return torch.autocast("cuda" if torch.cuda.is_available() else "cpu", **options)


def gradients(peek: Peek, after_layers: int) -> str:
    """Each layer is used twice, so that a cast which is no longer shared changes the rounding."""
    model, hidden = Linears(), inputs().requires_grad_()
    with autocast():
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


def looping(peek: Peek, passes: int = 3) -> Peek:
    return lambda model, hidden: [peek(model, hidden) for _ in range(passes)]


def same_gradients(rank: Rank, peek: Peek, places: tuple[int, ...] = (0, 2, 4)) -> str:
    want = gradients(under(), after_layers=-1)
    for place in places:
        require(
            gradients(peek, place) == want, f"a look after {place} layers changes the gradients"
        )
    return want


@case("every way to turn gradients off, before, while and after the weights are cast")
def every_way(rank: Rank) -> None:
    cached = partial(autocast, cache_enabled=True)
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
        with torch.no_grad(), autocast():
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


def whole_passes(between: Peek, before: int) -> str:
    """The gradients of `before` passes, then `between`, then two more."""
    model, hidden = Linears(), inputs().requires_grad_()
    with autocast():
        losses = [model(step, 0) for step in range(before)]
        between(model, hidden)
        losses += [model(step, 0) for step in (2, 3)]
    torch.stack(losses).sum().backward()
    return training.digest({name: weight.grad for name, weight in model.named_parameters()})


def loops() -> list[Peek]:
    """Generation, with one switch around the loop, and evaluation, with one in each pass."""
    modes = (torch.no_grad, torch.inference_mode)
    generations = [mode()(looping(under())) for mode in modes]
    return [*generations, *(looping(under(mode)) for mode in modes)]


@case("a loop without gradients, and then training")
def after_a_loop(rank: Rank) -> None:
    want, other = whole_passes(lambda *_: None, before=0), Linears()
    for loop in loops():
        require(whole_passes(loop, before=0) == want, "a loop changes the gradients")
        after_other = whole_passes(lambda *given: (other(0, 0), loop(*given)), before=0)  # noqa: B023
        require(after_other == want, "a loop that follows another model changes the gradients")


@case("a loop between two passes that share their casts", healthy=True)
def around_a_loop(rank: Rank) -> str:
    want, teacher = whole_passes(lambda *_: None, before=2), Linears()
    for loop in loops():
        require(whole_passes(loop, before=2) == want, "a loop changes the gradients")
        taught = whole_passes(lambda _, hidden: loop(teacher, hidden), before=2)  # noqa: B023
        require(taught == want, "a teacher's loop changes the gradients")
        require(gradients(loop, 6) == gradients(under(), -1), "a loop between layers changes them")
    return want


class Tied(torch.nn.Module):
    """Has no weight of its own, and uses its child's before it calls the child."""

    def __init__(self, layer: Any) -> None:
        super().__init__()
        self.layer = layer

    def forward(self, hidden: torch.Tensor) -> Any:
        return self.layer(torch.nn.functional.linear(hidden, self.layer.weight))


def shared_around(between: Peek, use: Callable[[Any, torch.Tensor], Any]) -> str:
    """The gradients of a layer and its leaf input, used once before `between` and twice after."""
    layer, teacher, leaf = Linears().layers[0], Linears(), inputs().requires_grad_()
    with autocast():
        total = use(layer, leaf)
        between(teacher, total)
        for _ in range(2):
            total = total.tanh() * use(layer, leaf)
    total.float().pow(2).sum().backward()
    grads = {"leaf": leaf.grad, "weight": layer.weight.grad}
    return training.digest({name: grad for name, grad in grads.items() if grad is not None})


@case("casts stay shared for inputs, and for weights used outside their layers", healthy=True)
def outside_layers(rank: Rank) -> list[str]:
    def no_layer(teacher: Any, hidden: torch.Tensor) -> None:
        for _ in range(3):
            with torch.no_grad():
                hidden.mean()

    def then_a_checkpoint(teacher: Any, hidden: torch.Tensor) -> None:
        looping(under(torch.no_grad))(teacher, hidden)
        checkpointed(teacher, hidden)

    generations = loops()[:2]
    uses: list[tuple[Callable[[Any, torch.Tensor], Any], list[Peek]]] = [
        (lambda layer, leaf: layer(leaf), loops()),
        (lambda layer, leaf: layer.requires_grad_(False)(leaf), loops()),
        (lambda layer, leaf: Tied(layer)(leaf), loops()),
        (lambda layer, leaf: leaf @ layer.weight, generations),
    ]
    found = []
    for number, (use, betweens) in enumerate(uses):
        found.append(shared_around(lambda *_: None, use))
        for between in (*betweens, no_layer, then_a_checkpoint):
            require(shared_around(between, use) == found[-1], f"use {number} got other bits")
    return found


@case("evaluation and generation cast a weight twice at most", healthy=True)
def casts(rank: Rank) -> str:
    from torch.utils._python_dispatch import TorchDispatchMode

    model, hidden = Linears(), inputs()
    weight = model.layers[-1].weight

    class Casts(TorchDispatchMode):
        count = 0

        def __torch_dispatch__(self, op: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
            self.count += op is torch.ops.aten._to_copy.default and args[0] is weight
            return op(*args, **(kwargs or {}))

    for loop in (torch.no_grad()(looping(under(), 20)), looping(under(torch.no_grad), 20)):
        for with_gradients in (0, 1, len(model.layers)):
            with autocast():
                for layer in model.layers[:with_gradients]:
                    layer(hidden)
                with Casts() as seen:
                    outputs: Any = loop(model, hidden)
            require(seen.count <= 2, f"20 passes cast a weight {seen.count} times")
    return training.digest({"last": outputs[-1]})


@case("an autocast that is made where gradients are off", healthy=True)
def nested(rank: Rank) -> list[str]:
    found = []
    for options in ({}, {"cache_enabled": True}):
        model, other = Linears(), Linears()
        with autocast():
            other(0, 0)
            inner = partial(autocast, **options)
            with torch.no_grad(), inner(), torch.enable_grad():
                loss = model(0, 0) + model(1, 0)
        loss.backward()
        found.append(training.digest({"first": model.layers[0].weight.grad}))
    require(found[0] == found[1], "the inner autocast did not share its casts")
    return found

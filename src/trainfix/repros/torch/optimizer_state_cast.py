"""Resume optimizers whose state has other dtypes than the weights, against a run with no stop."""

from __future__ import annotations

import copy
import itertools
from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


class MasterSgd(torch.optim.Optimizer):
    """Keeps a float32 copy of each weight, and an integer count inside a list."""

    def __init__(self, weights: Any) -> None:
        super().__init__(weights, {})

    def step(self) -> None:
        for weight in self.param_groups[0]["params"]:
            state = self.state[weight]
            count = state.setdefault("counts", [torch.tensor(4097)])[0]
            master = state.setdefault("master", weight.data.float().clone())
            # Loading may have made them half, which old releases cannot add on a CPU.
            count.copy_(count.long() + 1)
            master.copy_(master.float() - 1e-4 * (1 + int(count) % 2) * weight.grad.float())
            weight.data.copy_(master)


def train(build: Callable[[Any], Any], dtype: torch.dtype, stop: int = -1) -> str:
    weight = torch.nn.Parameter(placed(models.initial_weight(0).to(dtype)))
    weight.grad, optimizer = models.initial_weight(1).to(weight), build([weight])
    for step in range(20):
        if step == stop:
            saved, optimizer = copy.deepcopy(optimizer.state_dict()), build([weight])
            optimizer.load_state_dict(saved)
        optimizer.step()
    state = {key: value for key, value in optimizer.state[weight].items() if torch.is_tensor(value)}
    return training.digest({"weight": weight, **state})


def require_same_run(build: Callable[[Any], Any], dtype: torch.dtype) -> str:
    got = train(build, dtype, stop=5)
    require(got == train(build, dtype), "the resumed run has other weights or another state")
    return got


repro = Reproducer(lambda: MasterSgd([torch.ones(1)]))  # the first optimizer imports the compiler


@repro.case("float32 copies of fp16 weights")
def masters(rank: Rank) -> None:
    require_same_run(MasterSgd, torch.float16)


@repro.case("NAdam in bf16", when=releases("torch", since="2.0"))
def nadam(rank: Rank) -> None:
    require_same_run(torch.optim.NAdam, torch.bfloat16)


@repro.case("fused AdamW in bf16", healthy=True, when=releases("torch", since="2.4"))
def fused(rank: Rank) -> str:
    return require_same_run(partial(torch.optim.AdamW, fused=True), torch.bfloat16)


@repro.case("Adam, resumed as it was and in float64", healthy=True)
def healthy(rank: Rank) -> list[str]:
    narrow, wide = (placed(models.Net().to(dtype)) for dtype in (torch.float32, torch.float64))
    first, second = (torch.optim.Adam(model.parameters()) for model in (narrow, wide))
    training.train_plainly(narrow, first.step, training.numbered(1))
    second.load_state_dict(first.state_dict())
    weights = training.train_plainly(wide, second.step, training.numbered(1))
    return [require_same_run(torch.optim.Adam, torch.float32), training.digest(weights)]


class Momentum(torch.optim.Optimizer):
    """Keeps its state in `dtype`, or with none in the weight's, and then relies on the cast."""

    def __init__(self, weights: Any, dtype: torch.dtype | None = None) -> None:
        super().__init__(weights, {})
        self.dtype = dtype

    def step(self) -> None:
        for weight in self.param_groups[0]["params"]:
            gradient = weight.grad.to(self.dtype or weight.dtype)
            momentum = self.state[weight].setdefault("momentum", torch.zeros_like(gradient))
            require(momentum.dtype == gradient.dtype, f"the momentum is in {momentum.dtype}")
            momentum.copy_(0.9 * momentum.double() + gradient.double() / 7)
            weight.data.copy_(weight.data.double() - momentum.double())


def resume(first: torch.dtype, second: torch.dtype, state: torch.dtype | None) -> str:
    """From a state that, like one saved without trainfix, is plain dicts."""
    layers = [placed(models.Layer(0).to(dtype)) for dtype in (first, second)]
    optimizers = [Momentum(model.parameters(), state) for model in layers]
    for model in layers:
        model.weight.grad = models.initial_weight(1).to(model.weight)
    optimizers[0].step()
    saved = copy.deepcopy(optimizers[0].state_dict())
    layers[1].load_state_dict(layers[0].state_dict())
    optimizers[1].load_state_dict({**saved, "state": dict(saved["state"])})
    for optimizer in optimizers:
        optimizer.step()
    unbroken, resumed = (training.digest(model.state_dict()) for model in layers)
    require(first != second or resumed == unbroken, "the resumed run has other weights")
    return resumed


@repro.case("float32 moments of fp16 weights, saved with trainfix or without")
def moments(rank: Rank) -> None:
    require_same_run(partial(Momentum, dtype=torch.float32), torch.float16)
    resume(torch.float16, torch.float16, torch.float32)


@repro.case("a third-party optimizer in a run that changes its precision", healthy=True)
def changed_precision(rank: Rank) -> list[str]:
    pairs = itertools.permutations((torch.float16, torch.float32))
    return [resume(first, second, None) for first, second in pairs]


@repro.case("the model is cast, and then the optimizer loads its own state", healthy=True)
def cast_by_loading(rank: Rank) -> str:
    model = placed(models.Layer(0))
    optimizer = Momentum(model.parameters())
    model.weight.grad = placed(models.initial_weight(1))
    optimizer.step()
    model.half()
    optimizer.load_state_dict(optimizer.state_dict())
    optimizer.step()
    return training.digest(model.state_dict())


class Unhashable(torch.nn.Linear):
    """As a dataclass is."""

    __hash__ = None  # type: ignore[assignment]


@repro.case("a model that has no hash", healthy=True)
def unhashable(rank: Rank) -> str:
    model = Unhashable(1, 1, bias=False)
    model.load_state_dict({"weight": torch.ones(1, 1)})
    return training.digest({"weight": model.weight})

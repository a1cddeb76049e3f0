"""Optimizers that are hard to broadcast, shared by the Horovod and BytePS reproducers.

Each is built from whether the rank is the root, so any rank can build the reference itself.
"""

from __future__ import annotations

import copy
from typing import Any, Callable, Iterator

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

Build = Callable[[bool], Any]


def weights() -> list[torch.Tensor]:
    return [torch.nn.Parameter(placed(models.initial_weight(seed))) for seed in range(3)]


def trained(optimizer: Any, steps: int, unused: int = 0) -> Any:
    used = optimizer.param_groups[0]["params"][unused:]
    for weight in used:
        weight.grad = torch.full_like(weight, 0.25 * steps)
    for _ in range(steps):
        optimizer.step()
    for weight in used:
        weight.grad = None
    return optimizer


def plain_sgd(root: bool) -> Any:
    return torch.optim.SGD(weights(), lr=0.1 if root else 0.7)


def fresh_with_decay(root: bool) -> Any:
    return torch.optim.SGD(weights(), lr=0.5, momentum=0.5, weight_decay=0.125)


def resumed_adam(root: bool) -> Any:
    """The root never had a gradient for its first weight, and the others have no state."""
    return trained(torch.optim.Adam(weights(), lr=0.01), steps=3 if root else 0, unused=1)


def momentum(root: bool) -> Any:
    return trained(torch.optim.SGD(weights(), lr=0.5, momentum=0.5), steps=3 if root else 1)


def unusual_values(root: bool) -> Any:
    optimizer = momentum(root)
    group = optimizer.param_groups[0]
    group.update(schedule=None, name="head" if root else "other", decay=0.125 if root else 0)
    state = optimizer.state[group["params"][0]]
    if root:
        group["initial_lr"] = 0.3
        state.update(count=2**24 + 1, history=[placed(torch.tensor([2**53 + 1])), ("a", None)])
        state.update(mask=placed(torch.tensor([True, False])), empty=placed(torch.zeros(0, 3)))
        state.update(coarse=placed(torch.tensor([3e-9, -0.0])).bfloat16())
        state.update(transposed=placed(torch.arange(6.0).view(2, 3)).t(), zero=torch.tensor(-0.0))
    return optimizer


def add_cases(repro: Reproducer, start: Callable[[], Any]) -> None:
    """`start` initialises the library in a rank, and returns its torch module."""

    def case(name: str, build: Build, ranks: int = 2, root: int = 0, healthy: bool = False) -> None:
        @repro.case(name, ranks=ranks, healthy=healthy)
        def run(rank: Rank) -> str:
            library = start()
            rank.must_end_within(30)
            return check(
                rank,
                build,
                root,
                lambda optimizer: library.broadcast_optimizer_state(optimizer, root),
            )

    case("plain SGD", plain_sgd)
    case("a fresh optimizer with weight decay", fresh_with_decay)
    case("a resumed root, rank 2 of 3", resumed_adam, ranks=3, root=2)
    case("None, text, large integers, bool and bf16", unusual_values, root=1)
    case("trained SGD with momentum", momentum, healthy=True)


def check(rank: Rank, build: Build, root: int, broadcast: Callable[[Any], object]) -> str:
    optimizer = build(rank.number == root)
    parameters = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    before = copy.deepcopy(parameters)
    broadcast(optimizer)
    require(not any(differences(parameters, before, "")), "the broadcast changed a weight")
    for difference in differences(_contents(optimizer), _contents(build(True)), "state_dict"):
        require(False, difference)
    return repr(_contents(optimizer))


def _contents(optimizer: Any) -> Any:
    """state_dict(), with parameters by position: before torch 1.6 it names them by address."""
    saved = optimizer.state_dict()
    keys = [key for group in saved["param_groups"] for key in group["params"]]
    state = {keys.index(k) if k in keys else k: value for k, value in saved["state"].items()}
    groups = [{**group, "params": len(group["params"])} for group in saved["param_groups"]]
    return {"state": state, "param_groups": groups}


def differences(got: Any, want: Any, where: str) -> Iterator[str]:
    if type(got) is type(want) and isinstance(got, dict) and set(got) == set(want):
        for key in want:
            yield from differences(got[key], want[key], f"{where}[{key!r}]")
    elif type(got) is type(want) and isinstance(got, (list, tuple)) and len(got) == len(want):
        for position, pair in enumerate(zip(got, want)):
            yield from differences(*pair, f"{where}[{position}]")
    elif type(got) is not type(want) or _exactly(got) != _exactly(want):
        yield f"{where} is {_exactly(got)[:60]}, and the root had {_exactly(want)[:60]}"


def _exactly(value: Any) -> str:
    if not torch.is_tensor(value):
        return f"a dict with keys {list(value)}" if isinstance(value, dict) else repr(value)
    dense = value.detach().to_dense() if value.is_sparse else value.detach()
    numbers = (dense.double() if dense.is_floating_point() else dense).tolist()
    return repr((numbers, value.dtype, tuple(value.shape), value.layout, value.device.type))

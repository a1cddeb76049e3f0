from __future__ import annotations

import contextlib
import io
from typing import Any

import torch
from torch.optim import lr_scheduler

from trainfix.patches.torch._rows import since
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.torch._examples import examples

# Every argument that came before `verbose`, and the first three rates from a rate of 1.
CALLS: dict[str, tuple[tuple[Any, ...], list[float]]] = {
    "LambdaLR": ((lambda epoch: 0.5**epoch, -1), [1, 0.5, 0.25]),
    "MultiplicativeLR": ((lambda epoch: 0.5, -1), [1, 0.5, 0.25]),
    "StepLR": ((2, 0.5, -1), [1, 1, 0.5]),
    "MultiStepLR": (([1], 0.5, -1), [1, 0.5, 0.5]),
    "ConstantLR": ((0.5, 2, -1), [0.5, 0.5, 1]),
    "LinearLR": ((0.5, 1.0, 2, -1), [0.5, 0.75, 1]),
    "ExponentialLR": ((0.5, -1), [1, 0.5, 0.25]),
    "PolynomialLR": ((4, 1.0, -1), [1, 0.75, 0.5]),
    "CosineAnnealingLR": ((2, 0.5, -1), [1, 0.75, 0.5]),
    "ReduceLROnPlateau": (("min", 0.5, 0, 1e-4, "rel", 0, 0, 1e-8), [1, 1, 0.5]),
    "CyclicLR": (
        (1.0, 2.0, 2, None, "triangular", 1.0, None, "cycle", False, 0.8, 0.9, -1),
        [1, 1.5, 2],
    ),
    "CosineAnnealingWarmRestarts": ((2, 1, 0.5, -1), [1, 0.75, 1]),
    "OneCycleLR": (
        (2.0, 10, None, None, 0.3, "linear", False, 0.85, 0.95, 2.0, 1e4, False, -1),
        [1, 1.5, 2],
    ),
}


def new_optimizer() -> Any:
    return torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1.0)


def rates(scheduler: Any) -> list[float]:
    found = []
    for _ in range(3):
        found.append(round(scheduler.optimizer.param_groups[0]["lr"], 6))
        scheduler.optimizer.step()
        scheduler.step(*[1.0] * isinstance(scheduler, lr_scheduler.ReduceLROnPlateau))
    return found


def declare_verbose(name: str, arguments: tuple[Any, ...], expected: list[float]) -> None:
    @examples.of(f"{name}(verbose=)", gives=[expected] * 2, where=since("2.0"))
    def verbose(rank: Rank) -> Any:
        kind = getattr(lr_scheduler, name)
        by_name = kind(new_optimizer(), *arguments, verbose=True)
        return [rates(by_name), rates(kind(new_optimizer(), *arguments, False))]


for name, call in CALLS.items():
    declare_verbose(name, *call)


@examples.of("SequentialLR(verbose=)", gives=[0.5, 1, 0.5], where=since("2.0"))
def sequential(rank: Rank) -> Any:
    optimizer = new_optimizer()
    parts = [lr_scheduler.ConstantLR(optimizer, 0.5, 1), lr_scheduler.ExponentialLR(optimizer, 0.5)]
    return rates(lr_scheduler.SequentialLR(optimizer, parts, [1], -1, False))


class Harmonic(lr_scheduler._LRScheduler):
    def get_lr(self) -> list[float]:
        return [rate / (self.last_epoch + 1) for rate in self.base_lrs]


@examples.of("LRScheduler(verbose=)", gives=([1, 0.5, 0.333333], True), where=since("2.0"))
def subclass(rank: Rank) -> Any:
    scheduler = Harmonic(new_optimizer(), -1, True)
    return rates(scheduler), scheduler.verbose


@examples.of("LRScheduler.verbose", "LRScheduler.print_lr", where=since("2.0"), gives=[False, True])
def own_printing(rank: Rank) -> Any:
    scheduler, printed = Harmonic(new_optimizer()), []
    for is_verbose in (scheduler.verbose, True):
        with contextlib.redirect_stdout(io.StringIO()) as output:
            scheduler.print_lr(is_verbose, 0, 0.25)
        printed.append("2.5000e-01" in output.getvalue())
    return printed


@examples.of("torch.optim.lr_scheduler.LRScheduler", gives=(True, False))
def public_base(rank: Rank) -> Any:
    from torch.optim.lr_scheduler import LRScheduler

    scheduler = lr_scheduler.StepLR(new_optimizer(), 1)
    return isinstance(scheduler, LRScheduler), isinstance(scheduler.optimizer, LRScheduler)


@examples.of(
    "torch.optim.lr_scheduler.SAVE_STATE_WARNING",
    where=since("1.5"),
)
def warning_text(rank: Rank) -> Any:
    from torch.optim.lr_scheduler import SAVE_STATE_WARNING

    return "scheduler" in SAVE_STATE_WARNING

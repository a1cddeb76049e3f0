"""The plain-PyTorch training that every framework is held to, and how weights are compared."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from typing import Any, Callable, Dict, Iterable, Iterator, Mapping, Sequence

import torch

from trainfix.repros.kit.reproducer import require

Weights = Dict[str, torch.Tensor]
HALF_TYPES = (torch.float16, torch.bfloat16)
# For `require_same_update` on float32 weights, by the type that their gradients were rounded to.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}


def train_plainly(
    model: torch.nn.Module,
    step: Callable[[], object],
    windows: Iterable[Sequence[Any]],
    loss_of: Callable[[Any], torch.Tensor] | None = None,
    dtype: torch.dtype = torch.float32,
) -> Weights:
    """Train in one process, and return the weights. `step` updates them, once a window.

    windows: for each optimizer step, the batches of every rank. Their losses are averaged.
    loss_of: gives a batch's loss. By default the batch is the arguments of the model.
    dtype: if it is a half type, the model computes with its weights rounded to that, and the
        float32 ones are stepped.
    """
    for window in windows:
        model.zero_grad()
        with _rounded_weights(model, dtype):
            for batch in window:
                ((loss_of(batch) if loss_of else model(*batch)) / len(window)).backward()
        step()
    return weights_of(model)


def numbered(steps: int, ranks: int = 1, accumulation: int = 1) -> list[list[tuple[int, int]]]:
    """Windows of (micro-step, rank), for a model that makes its batch from those numbers."""
    micro_steps = (range(step * accumulation, (step + 1) * accumulation) for step in range(steps))
    return [list(itertools.product(window, range(ranks))) for window in micro_steps]


def plain_step(
    optimizer: torch.optim.Optimizer,
    scheduler: Any = None,
    clip_norm: float | None = None,
    steps_unused: bool = False,
) -> Callable[[], None]:
    """steps_unused: a weight with no gradient is stepped on zeros, as DeepSpeed does by design."""
    weights = [weight for group in optimizer.param_groups for weight in group["params"]]

    def step() -> None:
        for weight in weights if steps_unused else ():
            if weight.requires_grad and weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        if clip_norm is not None:
            torch.nn.utils.clip_grad_norm_(weights, clip_norm)
        optimizer.step()
        if scheduler is not None:
            scheduler.step()

    return step


@contextlib.contextmanager
def _rounded_weights(model: torch.nn.Module, dtype: torch.dtype) -> Iterator[None]:
    weights = model.parameters() if dtype in HALF_TYPES else ()
    masters = [(weight, weight.data) for weight in weights if weight.is_floating_point()]
    for weight, master in masters:
        weight.data = master.to(dtype).to(master.dtype)
    yield
    for weight, master in masters:
        weight.data = master


def weights_of(model: torch.nn.Module) -> Weights:
    return {name: weight.detach().cpu().clone() for name, weight in model.named_parameters()}


def require_close(got: Weights, want: Weights, tolerance: float) -> None:
    require(set(got) == set(want), f"the weights are {sorted(got)}, not {sorted(want)}")
    for name in want:
        error = (got[name].double() - want[name].double()).abs()
        worst = error.max().item() if error.numel() else 0.0
        require(worst <= tolerance, f"{name} is {worst:.2g} away from plain PyTorch's")


def require_same_update(got: Weights, want: Weights, start: Weights, tolerance: float) -> None:
    """Hold each weight's change to a share of its size. Pass float32 master weights.

    A half-precision weight shows only roughly what was stepped, so it is given the benefit of the
    doubt: it stands for the nearest value that rounds to it, and a small error can go unseen.
    """
    require(set(got) == set(want), f"the weights are {sorted(got)}, not {sorted(want)}")
    for name, wanted in want.items():
        update = (wanted.double() - start[name].double()).norm().item()
        errors = (got[name].double() - wanted.double()).abs()
        if not update:
            moved = errors.norm().item()
            require(moved == 0, f"{name} moved by {moved:.2g}, and plain PyTorch leaves it alone")
            continue
        if got[name].dtype in HALF_TYPES:
            errors = (errors - _spacing(got[name]) / 2).clamp(min=0)
        share = errors.norm().item() / update
        require(
            share <= tolerance, f"the update of {name} is {share:.2%} away from plain PyTorch's"
        )


def require_same_whole_update(
    got: Weights, want: Weights, start: Weights, tolerance: float, name: str = "the model"
) -> None:
    """As one vector: some gradients are zero but for rounding, such as that of a key's bias."""
    flat = [torch.cat([weights[key].flatten() for key in start]) for weights in (got, want, start)]
    require_same_update({name: flat[0]}, {name: flat[1]}, {name: flat[2]}, tolerance)


def _spacing(values: torch.Tensor) -> torch.Tensor:
    """The distance from each value to the next larger one of its type."""
    limits = torch.finfo(values.dtype)
    return 2 ** values.double().abs().clamp(min=limits.tiny).log2().floor() * limits.eps


def digest(tensors: Mapping[str, torch.Tensor]) -> str:
    """Equal only for bit-identical values."""
    exact = [(name, str(tensor.dtype), tensor.tolist()) for name, tensor in sorted(tensors.items())]
    return hashlib.sha256(repr(exact).encode()).hexdigest()[:16]

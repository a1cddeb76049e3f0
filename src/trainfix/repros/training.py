"""A small model, its batches, and the plain-PyTorch training that frameworks are held to."""

from __future__ import annotations

import contextlib
import hashlib
from typing import Any, Callable, Dict, Iterator, Mapping

import torch

from trainfix.repros.kit.reproducer import Rank, require

WIDTH, BATCH_SIZE = 8, 4
Weights = Dict[str, torch.Tensor]
HALF_TYPES = (torch.float16, torch.bfloat16)
# For `require_same_update` on float32 weights, by the type that their gradients were rounded to.
TOLERANCES = {torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}


class Layer(torch.nn.Module):
    """Computes in float32 whatever its weight's type: old CPU builds have no half matmul."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(initial_weight(seed))

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        return torch.tanh(hidden @ self.weight.float())


class Net(torch.nn.Module):
    """Four layers. A subclass overrides `transform` to use them some other way."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = torch.nn.ModuleList(Layer(seed) for seed in range(4))

    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        for layer in self.layers:
            hidden = layer(hidden)
        return hidden

    def forward(self, micro_step: int, rank: int) -> Any:
        """The loss on the batch that this rank gets at this micro-step."""
        inputs, targets = batch(micro_step, rank).to(next(self.parameters()).device)
        return (self.transform(inputs, micro_step, rank) - targets).pow(2).mean()


def initial_weight(seed: int) -> torch.Tensor:
    """Multiples of 1/64, which fp16 and bf16 hold exactly."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-32, 33, (WIDTH, WIDTH), generator=generator).float() / 64


def batch(micro_step: int, rank: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(1000 + 16 * micro_step + rank)
    return torch.randn(2, BATCH_SIZE, WIDTH, generator=generator, dtype=torch.float32)


def train_plainly(
    model: torch.nn.Module,
    step: Callable[[], object],
    steps: int,
    world_size: int,
    accumulation: int = 1,
    loss: Callable[[int, int], torch.Tensor] | None = None,
    dtype: torch.dtype = torch.float32,
) -> Weights:
    """Train in one process on every rank's batches, calling `step` to update the weights.

    `loss(micro_step, rank)` is for a model that does not return its loss. With a half `dtype` the
    model computes with its weights rounded to that, and the float32 ones are stepped.
    """
    loss_of = loss or model
    for first in range(0, steps * accumulation, accumulation):
        model.zero_grad()
        with _rounded_weights(model, dtype):
            for micro_step in range(first, first + accumulation):
                for rank in range(world_size):
                    (loss_of(micro_step, rank) / (world_size * accumulation)).backward()
        step()
    return weights_of(model)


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


def _spacing(values: torch.Tensor) -> torch.Tensor:
    """The distance from each value to the next larger one of its type."""
    limits = torch.finfo(values.dtype)
    return 2 ** values.double().abs().clamp(min=limits.tiny).log2().floor() * limits.eps


def digest(tensors: Mapping[str, torch.Tensor]) -> str:
    """Equal only for bit-identical values."""
    exact = [(name, str(tensor.dtype), tensor.tolist()) for name, tensor in sorted(tensors.items())]
    return hashlib.sha256(repr(exact).encode()).hexdigest()[:16]


def join_ranks(rank: Rank, backend: str = "gloo") -> None:
    """Through a file, because a TCP store would listen on every interface."""
    torch.distributed.init_process_group(
        backend,
        init_method=(rank.scratch / "store").as_uri(),
        rank=rank.number,
        world_size=rank.world_size,
    )

"""Go through a large tensor of narrow floats in a fixed amount of memory."""

from __future__ import annotations

from typing import Iterator, NamedTuple

import torch

CHUNK = 2**18  # values widened at a time: this bounds the extra memory
SMALLEST_TALLIED = 2**16


class Tally(NamedTuple):
    values: torch.Tensor  # the distinct ones, in the input's type
    repeats: torch.Tensor


def tally(values: torch.Tensor) -> Tally | None:
    """How often each value occurs: a 16-bit type has only 65,536. None for a small tensor."""
    if values.numel() < SMALLEST_TALLIED or values.layout != torch.strided:
        return None
    patterns = 256 ** values.element_size()
    bits = torch.int16 if values.element_size() == 2 else torch.uint8
    every = torch.arange(patterns, device=values.device).to(bits)
    try:
        every.view(values.dtype)
    except (RuntimeError, TypeError):  # an old torch cannot reinterpret bits
        return _by_sorting(values)
    repeats = torch.zeros(patterns, dtype=torch.int64, device=values.device)
    for chunk in chunks(values):
        repeats += torch.bincount(
            chunk.view(bits).int().bitwise_and_(patterns - 1), minlength=patterns
        )
    seen = repeats > 0
    return Tally(every[seen].view(values.dtype), repeats[seen])


def _by_sorting(values: torch.Tensor) -> Tally:
    distinct = values.new_zeros(0, dtype=torch.float32)
    repeats = values.new_zeros(0, dtype=torch.int64)
    for chunk in chunks(values):
        weights = torch.cat([repeats, repeats.new_ones(len(chunk))])
        distinct, places = torch.cat([distinct, chunk.float()]).unique(return_inverse=True)
        repeats = repeats.new_zeros(len(distinct)).index_add_(0, places, weights)
    return Tally(distinct.to(values.dtype), repeats)


def chunks(values: torch.Tensor) -> Iterator[torch.Tensor]:
    for place in blocks(values.shape):
        yield values.detach()[place].reshape(-1)


def blocks(shape: tuple[int, ...], most: int = CHUNK) -> Iterator[tuple[slice, ...]]:
    """Indices that cut a tensor into views of `most` values or fewer, whatever its strides."""
    size = torch.Size(shape).numel()
    if size <= most:
        yield ()
        return
    rows = max(most // (size // shape[0]), 1)
    for first in range(0, shape[0], rows):
        for rest in blocks(shape[1:], most):
            yield (slice(first, first + rows), *rest)

"""Histograms of bf16, fp16 and fp8 tensors that equal float64 NumPy's.

Each takes the arguments of the operator that it stands for, and leaves their checks to torch.
"""

from __future__ import annotations

from typing import Any, Iterator

import torch

from trainfix.core.declaration import Original

PATTERNS = 2**16
CHUNK = 2**18  # values widened at a time: this bounds the extra memory
LARGEST_EXACT_FLOAT32 = 2**24


def count_type(values: torch.Tensor) -> torch.dtype:
    return torch.float32 if values.numel() <= LARGEST_EXACT_FLOAT32 else torch.float64


def histc(values: torch.Tensor, bins: int = 100, min: float = 0, max: float = 0) -> torch.Tensor:
    low, high = min, max
    if values.numel() == 0:
        return torch.histc(values.float(), bins, low, high)
    tallied = _tally_patterns(values)

    def pieces() -> Iterator[tuple[torch.Tensor, torch.Tensor | None]]:
        return iter([tallied]) if tallied else ((one.double(), None) for one in _chunks(values))

    ends = torch.zeros(1, dtype=torch.float64, device=values.device)
    if low == high:  # torch's way to ask for the data's own range
        ends = torch.stack([end for piece, _ in pieces() for end in (piece.min(), piece.max())])
    # torch raises its own errors: for bad bins, a bad range, or data that is not finite.
    checked = torch.zeros_like(ends) if torch.isfinite(ends).all() else ends
    counts = torch.histc(checked, bins, low, high).zero_()
    if low == high:
        low, high = ends.min().item(), ends.max().item()
    if low == high:
        counts[bins // 2] = values.numel()
    else:
        for piece, repeats in pieces():
            _add_to_bins(counts, piece, repeats, float(low), float(high))
    return counts.to(count_type(values))


def histogram(values: torch.Tensor, bins: Any = 100, *, range: Any = None, **options: Any) -> Any:
    if not torch.is_tensor(bins):
        extremes = _extremes(values.reshape(-1, 1))
        bins = _respaced(torch.histogram(extremes, bins, range=range)[1])
    return _in_float64(torch.histogram, values, bins, options)


def histogramdd(values: torch.Tensor, bins: Any, *, range: Any = None, **options: Any) -> Any:
    if isinstance(bins, int) or not any(map(torch.is_tensor, bins)):
        bins = _edges_of_each_dimension(values, bins, range)
    return _in_float64(torch.histogramdd, values, bins, options)


def histogramdd_counts(values: torch.Tensor, bins: Any, **options: Any) -> Any:
    return histogramdd(values, bins, **options)[0]


def histogramdd_edges(values: torch.Tensor, bins: Any, **options: Any) -> Any:
    return _as(count_type(values), _edges_of_each_dimension(values, bins, options.get("range")))


def in_count_type(function: Original, values: torch.Tensor, *arguments: Any, **options: Any) -> Any:
    """Just widen, and call: for tracers, which cannot follow steps that depend on the data."""
    dtype = count_type(values)
    wide = {name: _as(dtype, option) for name, option in options.items()}
    return function(values.to(dtype), *_as(dtype, arguments), **wide)


def fill(out: Any, results: Any) -> Any:
    """Store results where `out=` asks. A narrow `out` rounds each count once."""
    if torch.is_tensor(out):
        return out.resize_(results.shape).copy_(results)
    return _like(results, [fill(one, result) for one, result in zip(out, results)])


def _in_float64(function: Original, values: torch.Tensor, bins: Any, options: Any) -> Any:
    wide = {name: _as(torch.float64, option) for name, option in options.items()}
    return _as(count_type(values), function(values.double(), _as(torch.float64, bins), **wide))


def _edges_of_each_dimension(points: torch.Tensor, bins: Any, ends: Any) -> list[torch.Tensor]:
    edges = torch.histogramdd(_extremes(points), bins, range=ends)[1]
    return [_respaced(one) for one in edges]


def _extremes(points: torch.Tensor) -> torch.Tensor:
    """Two points that span the same range as all of them."""
    if points.numel() == 0 or points.dim() < 2:
        return points.double()
    rows = points.detach().reshape(-1, points.shape[-1]).float()
    return torch.stack([rows.min(0)[0], rows.max(0)[0]]).double()


def _respaced(edges: torch.Tensor) -> torch.Tensor:
    return _spaced(edges[0].item(), edges[-1].item(), len(edges) - 1, edges.device)


def _spaced(low: float, high: float, bins: int, device: torch.device) -> torch.Tensor:
    """NumPy's edges. torch.linspace rounds otherwise, which moves the values that lie on one."""
    edges = torch.arange(bins + 1, dtype=torch.float64, device=device) * ((high - low) / bins) + low
    edges[-1] = high
    return edges


def _as(dtype: torch.dtype, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return _like(value, [_as(dtype, item) for item in value])
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value


def _like(sequence: Any, items: list[Any]) -> Any:
    """Keeps the field names of a named tuple."""
    return getattr(sequence, "_make", type(sequence))(items)


def _chunks(values: torch.Tensor) -> Iterator[torch.Tensor]:
    values = values.detach()
    if values.numel() <= CHUNK or values.is_contiguous():
        yield from values.reshape(-1).split(CHUNK)
    elif len(values) == 1:
        yield from _chunks(values[0])
    else:  # flattening would copy all of it
        for half in values.chunk(2):
            yield from _chunks(half)


def _tally_patterns(values: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor] | None:
    """The distinct values, and how often each occurs: a 16-bit type has only 65,536."""
    if values.element_size() != 2 or values.numel() < PATTERNS:
        return None
    try:
        every = torch.arange(PATTERNS, device=values.device).short().view(values.dtype)
    except (RuntimeError, TypeError):  # an old torch cannot reinterpret bits
        return None
    repeats = torch.zeros(PATTERNS, dtype=torch.int64, device=values.device)
    for chunk in _chunks(values):
        patterns = chunk.view(torch.int16).int().bitwise_and_(PATTERNS - 1)
        repeats += torch.bincount(patterns, minlength=PATTERNS)
    seen = repeats > 0
    return every.double()[seen], repeats[seen].double()


def _add_to_bins(
    counts: torch.Tensor, values: torch.Tensor, repeats: Any, low: float, high: float
) -> None:
    bins = len(counts)
    inside = (values >= low) & (values <= high)
    values = values[inside]
    guess = ((values - low) / (high - low) * bins).long().clamp_(max=bins - 1)
    # Rounding can put a value that lies on an edge one bin off. The edges decide.
    edges = _spaced(low, high, bins, values.device)
    guess -= (values < edges[guess]).long()
    guess += ((values >= edges[guess + 1]) & (guess < bins - 1)).long()
    counts.index_add_(0, guess, torch.ones_like(values) if repeats is None else repeats[inside])

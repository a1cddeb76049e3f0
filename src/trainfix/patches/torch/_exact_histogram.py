"""Histograms of bf16, fp16 and fp8 tensors that equal float64 NumPy's.

Each takes the arguments of the operator that it stands for, and leaves their checks to torch.
"""

from __future__ import annotations

from typing import Any

import torch

from trainfix.core.declaration import Original
from trainfix.patches._tally import CHUNK, blocks, tally

LARGEST_EXACT_FLOAT32 = 2**24


def count_type(values: torch.Tensor) -> torch.dtype:
    return torch.float32 if values.numel() <= LARGEST_EXACT_FLOAT32 else torch.float64


def histc(values: torch.Tensor, bins: int = 100, min: float = 0, max: float = 0) -> torch.Tensor:
    low, high = min, max
    if values.numel() == 0:
        return torch.histc(values.float(), bins, low, high)
    tallied = tally(values)
    distinct = (tallied.values if tallied else values.detach().reshape(-1)).double()
    repeats = tallied.repeats.double() if tallied else torch.ones_like(distinct)
    ends = torch.zeros(1, dtype=torch.float64, device=values.device)
    if low == high:  # torch's way to ask for the data's own range
        ends = torch.stack([distinct.min(), distinct.max()])
    # torch raises its own errors: for bad bins, a bad range, or data that is not finite.
    checked = torch.zeros_like(ends) if torch.isfinite(ends).all() else ends
    counts = torch.histc(checked, bins, low, high).zero_()
    if low == high:
        low, high = ends.min().item(), ends.max().item()
    if low == high:
        counts[bins // 2] = values.numel()
    else:
        _add_to_bins(counts, distinct, repeats, float(low), float(high))
    return counts.to(count_type(values))


def histogram(values: torch.Tensor, bins: Any = 100, *, range: Any = None, **options: Any) -> Any:
    dtype = count_type(values)
    tallied = tally(values) if options.get("weight") is None else None
    if tallied:
        values, options["weight"] = tallied.values, tallied.repeats.double()
    if not torch.is_tensor(bins):
        extremes = _extremes(values.unsqueeze(-1) if values.dim() else values.view(1, 1))
        bins = _respaced(torch.histogram(extremes, bins, range=range)[1])
    return _as(dtype, _in_float64(torch.histogram, values, values.shape, bins, **options))


def histogramdd(values: torch.Tensor, bins: Any, *, range: Any = None, **options: Any) -> Any:
    if isinstance(bins, int) or not any(map(torch.is_tensor, bins)):
        bins = _edges_of_each_dimension(values, bins, range)
    results = _in_float64(torch.histogramdd, values, values.shape[:-1], bins, **options)
    return _as(count_type(values), results)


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
    """Store results where `out=` asks, if it can hold them."""
    if torch.is_tensor(out):
        if not _holds(out.dtype, results):
            raise RuntimeError(
                f"an `out` of {out.dtype} cannot hold this histogram: pass one of {results.dtype}"
            )
        return out.resize_(results.shape).copy_(results)
    return _like(results, [fill(target, result) for target, result in zip(out, results)])


def report(trigger: Original, unpatched: Original, values: torch.Tensor, counts: Any) -> None:
    """Trigger for histc, unless `unpatched(values)` gives these very counts."""
    try:
        if torch.equal(counts.to(values.dtype).to(counts.dtype), counts):
            wrong = not torch.equal(unpatched(values).to(counts.dtype), counts)
        else:  # it cannot, and whether it runs at all shows on a single value
            unpatched(values.new_zeros(1))
            wrong = True
    except RuntimeError:
        trigger(changed_result=False)
        return
    if wrong:
        trigger()


def _holds(dtype: torch.dtype, results: torch.Tensor) -> bool:
    """Counts must stay exact. Edges and sums of weights may be rounded, but not to infinity."""
    if not dtype.is_floating_point:
        return False
    stored = results.to(dtype).to(results.dtype)
    if torch.equal(results, results.round()):
        return bool(torch.equal(stored, results))
    return bool(torch.equal(torch.isfinite(stored), torch.isfinite(results)))


def _in_float64(
    function: Original,
    values: torch.Tensor,
    points: torch.Size,
    bins: Any,
    weight: Any = None,
    density: bool = False,
) -> Any:
    """`points` is the shape that `weight` must have."""
    bins = _as(torch.float64, bins)
    if values.numel() <= CHUNK or (weight is not None and weight.shape != points):
        return function(values.double(), bins, weight=_as(torch.float64, weight), density=density)
    total = None
    for place in blocks(points, max(CHUNK * points.numel() // values.numel(), 1)):
        weights = None if weight is None else _as(torch.float64, weight[place])
        part = function(values[place].double(), bins, weight=weights)
        if total is None:
            total = part
        else:
            total[0].add_(part[0])
    assert total is not None
    if density:
        counts, edges = total
        counts /= counts.sum()
        for axis, bounds in enumerate([edges] if torch.is_tensor(edges) else edges):
            counts.transpose(axis, -1).div_(bounds[1:] - bounds[:-1])
    return total


def _edges_of_each_dimension(points: torch.Tensor, bins: Any, ends: Any) -> list[torch.Tensor]:
    edges = torch.histogramdd(_extremes(points), bins, range=ends)[1]
    return [_respaced(edge) for edge in edges]


def _extremes(points: torch.Tensor) -> torch.Tensor:
    """Two points that span the same range as all of them."""
    if points.numel() == 0 or points.dim() < 2:
        return points.double()
    width = points.shape[-1]
    ends = points.new_zeros(0, width, dtype=torch.float32)
    for place in blocks(points.shape[:-1], max(CHUNK // width, 1)):
        rows = torch.cat([ends, points.detach()[place].reshape(-1, width).float()])
        ends = torch.stack([rows.min(0)[0], rows.max(0)[0]])
    return ends.double()


def _respaced(edges: torch.Tensor) -> torch.Tensor:
    low, high = edges[0].item(), edges[-1].item()
    if not torch.isfinite(edges.float()).all():
        raise RuntimeError("the edges of this histogram do not fit float32: pass a smaller range")
    return _spaced(low, high, len(edges) - 1, edges.device)


def _spaced(low: float, high: float, bins: int, device: torch.device) -> torch.Tensor:
    """NumPy's edges. torch.linspace rounds otherwise, which moves the values that lie on one."""
    edges = torch.arange(bins + 1, dtype=torch.float64, device=device) * ((high - low) / bins) + low
    edges[-1] = high
    if not (edges[1:] > edges[:-1]).all():
        raise RuntimeError(
            f"float64 cannot split [{low}, {high}] into {bins} equal bins: pass another range"
        )
    return edges


def _as(dtype: torch.dtype, value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return _like(value, [_as(dtype, item) for item in value])
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value


def _like(sequence: Any, items: list[Any]) -> Any:
    """Keeps the field names of a named tuple."""
    return getattr(sequence, "_make", type(sequence))(items)


def _add_to_bins(
    counts: torch.Tensor, values: torch.Tensor, repeats: Any, low: float, high: float
) -> None:
    bins = len(counts)
    edges = _spaced(low, high, bins, values.device)
    inside = (values >= low) & (values <= high)
    values = values[inside]
    guess = ((values - low) / (high - low) * bins).long().clamp_(max=bins - 1)
    # Rounding can put a value that lies on an edge one bin off. The edges decide.
    guess -= (values < edges[guess]).long()
    guess += ((values >= edges[guess + 1]) & (guess < bins - 1)).long()
    counts.index_add_(0, guess, repeats[inside])

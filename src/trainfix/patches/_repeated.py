"""Let a logger's own NumPy code bin a large tensor, from its distinct values alone."""

from __future__ import annotations

import math
from typing import Any, Callable

import numpy
import torch

from trainfix.patches._tally import Tally, tally


class Repeated(numpy.ndarray):  # type: ignore[misc]
    """An array whose values `numpy.histogram` counts `repeats` times each."""

    def __array_finalize__(self, source: Any) -> None:
        self.repeats = getattr(source, "repeats", None)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        plain = [numpy.asarray(argument) if argument is self else argument for argument in args]
        weights = {"weights": self.repeats} if function is numpy.histogram else {}
        return function(*plain, **kwargs, **weights)


def tally_for(values: Any, bins: Any) -> Tally | None:
    """Of a tensor, or a list of like ones. None where NumPy has to see every value."""
    if isinstance(bins, str) or not _numpy_asks_subclasses():  # a rule such as "auto"
        return None
    tensors = values if isinstance(values, (list, tuple)) else [values]
    kinds = {
        (tensor.shape, tensor.dtype) if torch.is_tensor(tensor) else None for tensor in tensors
    }
    first = tally(tensors[0]) if len(kinds) == 1 else None
    if first is None:
        return None
    parts = [first, *filter(None, map(tally, tensors[1:]))]
    distinct = torch.cat([part.values.cpu().float() for part in parts]).to(first.values.dtype)
    return Tally(distinct, torch.cat([part.repeats.cpu() for part in parts]))


def repeated(values: torch.Tensor, repeats: torch.Tensor) -> Repeated:
    array: Repeated = values.numpy().view(Repeated)
    array.repeats = repeats.numpy()
    return array


def summarize(histogram: Callable[[Any], Any], values: torch.Tensor, repeats: torch.Tensor) -> Any:
    """The Summary that either TensorBoard's `histogram` would make of all the values."""
    wide = values.double()
    summary = histogram(repeated(wide, repeats))
    totals = summary.value[0].histo
    totals.num = repeats.sum().item()
    totals.sum = _total(wide * repeats.double())
    totals.sum_squares = _total(wide * wide * repeats.double())
    return summary


def _total(terms: torch.Tensor) -> float:
    return math.fsum(terms.tolist()) if torch.isfinite(terms).all() else float(terms.sum())


def _numpy_asks_subclasses() -> bool:
    """From 1.17."""
    twice = repeated(torch.zeros(1, device="cpu").double(), torch.tensor([2], device="cpu"))
    return bool(numpy.histogram(twice, 1)[0][0] == 2)

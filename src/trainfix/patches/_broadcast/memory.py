"""Which tensors can be written to without changing another."""

from __future__ import annotations

import bisect
from typing import Any, Iterable

import torch


class Memory:
    """Ranges of addresses that are spoken for."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        dense = (
            tensor for tensor in tensors if tensor is not None and tensor.layout == torch.strided
        )
        self._spans: list[tuple[int, int]] = []  # sorted, and apart
        for start, end in sorted(map(_span, dense)):
            if self._spans and start < self._spans[-1][1]:
                start, reach = self._spans.pop()
                end = max(end, reach)
            self._spans.append((start, end))

    def claim(self, tensor: torch.Tensor) -> bool:
        """Whether its range was free. If so, it no longer is."""
        start, end = span = _span(tensor)
        at = bisect.bisect(self._spans, span)
        if any(low < end and start < high for low, high in self._spans[max(at - 1, 0) : at + 1]):
            return False
        self._spans.insert(at, span)
        return True


def overlaps_itself(tensor: torch.Tensor) -> bool:
    """Whether two of its elements may share an address, as after `expand` or `unfold`."""
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape)):
        if size > 1 and stride < reach:
            return True
        reach += stride * max(size - 1, 0)
    return False


def _span(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum(stride * (size - 1) for stride, size in zip(tensor.stride(), tensor.shape))
    length = (last + 1) * tensor.element_size() if tensor.numel() else 0
    return tensor.data_ptr(), tensor.data_ptr() + length

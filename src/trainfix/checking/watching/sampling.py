"""A few fixed coordinates of a tensor, kept on its device until they are all read at once."""

from __future__ import annotations

import collections
import functools
from typing import Any, Sequence

import torch

from trainfix.checking.records import SPACING, Values

SAMPLES = 16
_GOLDEN = 0.6180339887


@functools.lru_cache(maxsize=None)
def coordinates(size: int) -> tuple[int, ...]:
    """One in each of sixteen stretches, so that every shard and no one column has them."""
    if size <= SAMPLES:
        return tuple(range(size))
    return tuple(int((at + at * _GOLDEN % 1) * size / SAMPLES) for at in range(SAMPLES))


def dtype_of(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


def local(tensor: Any) -> Any:
    """This rank's part of a DTensor."""
    return getattr(tensor, "_local_tensor", tensor)


def is_plain(tensor: Any) -> bool:
    is_dense = isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided
    return is_dense and type(tensor.data) is torch.Tensor and dtype_of(tensor) in SPACING


def is_in_memory(tensor: Any) -> bool:
    """Sharding frees a tensor's storage, and keeps its shape."""
    storage = getattr(tensor, "untyped_storage", tensor.storage)()
    return not tensor.is_meta and bool(storage.size())


class Sample:
    def __init__(self, values: Sequence[float] = ()) -> None:
        self.values: Values = list(values)


class Sampler:
    def __init__(self) -> None:
        self._unread: list[tuple[Sample, Any]] = []
        self._indices: dict[tuple[tuple[int, ...], Any], Any] = {}

    def take(self, tensor: Any, at: tuple[int, ...]) -> Sample:
        if not at:
            return Sample()
        key = (at, tensor.device)
        if key not in self._indices:
            self._indices[key] = torch.tensor(at, device=tensor.device)
        return self.keep(tensor.detach().take(self._indices[key]))

    def spread(self, tensor: Any, count: int) -> Sample:
        """About as many elements. The stride is odd, so that it does not stay in one column."""
        return self.keep(tensor.detach().reshape(-1)[:: tensor.numel() // count | 1].clone())

    def number(self, value: Any) -> Sample:
        is_tensor = isinstance(value, torch.Tensor)
        return self.keep(local(value).detach().clone()) if is_tensor else Sample([float(value)])

    def keep(self, small: Any) -> Sample:
        """`small` must not change afterwards."""
        sample = Sample()  # each GPU has a backward thread, so the list's last may be another's
        self._unread.append((sample, small.reshape(-1)))
        return sample

    def read(self) -> None:
        """One copy from each device."""
        unread, self._unread = self._unread, []
        sorted_out: Any = collections.defaultdict(lambda: collections.defaultdict(list))
        for sample, tensor in unread:
            sorted_out[tensor.device][tensor.dtype].append((sample, tensor))
        for device, kinds in sorted_out.items():
            widest = torch.float32 if device.type == "mps" else torch.float64
            with torch.autocast("cpu", enabled=False):
                parts = [
                    torch.cat([tensor for _, tensor in kind]).to(widest) for kind in kinds.values()
                ]
                values, start = torch.cat(parts).tolist(), 0
            for sample, tensor in (pair for kind in kinds.values() for pair in kind):
                sample.values = values[start : start + len(tensor)]
                start += len(tensor)

"""A little of a batch, by which it is known again in another process."""

from __future__ import annotations

import hashlib
import itertools
import sys
from typing import Any, Iterator, Mapping

_MOST_NUMBERS, _MOST_ITEMS, _DEEPEST = 1024, 32, 6


def of(batch: Any) -> list[Any]:
    """Copies, as a step may change its batch. It waits for no device."""
    try:
        return list(_parts(batch, _DEEPEST))
    except Exception:  # a batch may be of any class, and no run is to fail for being looked at
        return []


def digest(sample: list[Any]) -> str | None:
    """None if nothing in the batch could be read."""
    values = [part.tolist() if hasattr(part, "tolist") else part for part in sample]
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16] if values else None


def _parts(value: Any, depth: int) -> Iterator[Any]:
    torch, numpy = sys.modules["torch"], sys.modules.get("numpy")
    if isinstance(value, torch.Tensor):
        is_plain = type(value) is torch.Tensor and not (value.is_nested or value.is_meta)
        if is_plain and value.layout == torch.strided and not value.is_quantized:
            yield value.detach().reshape(-1)[:: _stride(value.numel())].clone()
    elif numpy and isinstance(value, (numpy.ndarray, numpy.generic)):
        if not value.dtype.hasobject:
            yield value.reshape(-1)[:: _stride(value.size)].copy()
    elif isinstance(value, (str, bytes, int, float)):
        yield value
    elif depth:
        members = value if isinstance(value, (Mapping, list, tuple)) else _attributes(value)
        items = members.values() if isinstance(members, Mapping) else members
        for item in itertools.islice(items, _MOST_ITEMS):
            yield from _parts(item, depth - 1)


def _attributes(value: Any) -> Any:
    return {} if callable(value) else getattr(value, "__dict__", {})


def _stride(count: int) -> int:
    """Odd, so that it does not stay in one column of rows whose width is a power of two."""
    return count // _MOST_NUMBERS | 1

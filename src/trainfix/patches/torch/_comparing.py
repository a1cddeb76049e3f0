"""Compare tensors on any release and device."""

from __future__ import annotations

from typing import Any


def is_plain(tensor: Any) -> bool:
    """Dense and with values. A subclass may lack `equal`, or make a collective of it."""
    is_torchs = type(tensor).__name__ in ("Tensor", "Parameter")
    return is_torchs and not tensor.is_sparse and tensor.device.type != "meta"


def is_cast_of(tensor: Any, source: Any) -> bool:
    if not is_plain(tensor) or not is_plain(source) or tensor.shape != source.shape:
        return False
    pair = tensor.detach(), source.detach().to(tensor)
    if tensor.device.type == "cpu" and tensor.is_floating_point() and tensor.element_size() < 4:
        pair = pair[0].float(), pair[1].float()  # old releases cannot compare half types there
    return bool(pair[0].equal(pair[1]))

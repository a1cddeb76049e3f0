"""What the broadcast needs of a communication library, and how any tensor fits through it."""

from __future__ import annotations

from typing import Callable, Sequence

import torch

_SENT_AS_THEY_ARE = (torch.uint8, torch.int32, torch.int64, torch.float32, torch.float64)


class Transport:
    rank: int
    size: int

    def gather(self, row: Sequence[int]) -> list[list[int]]:
        """Every rank's row."""
        raise NotImplementedError

    def start_broadcast(self, flat: torch.Tensor, root: int, name: str) -> Callable[[], object]:
        """Overwrite a contiguous, non-empty tensor with the root's. Call the result to wait."""
        raise NotImplementedError


def broadcast_tensors(transport: Transport, tensors: Sequence[torch.Tensor], root: int) -> None:
    """In place where the library can, and otherwise through one copy at a time."""
    waits = []
    for position, tensor in enumerate(tensors):
        if tensor.numel() == 0:
            continue
        tensor = torch.view_as_real(tensor) if "complex" in str(tensor.dtype) else tensor
        flat = tensor.contiguous().view(-1)
        carrier = _carrier(flat)
        wait = transport.start_broadcast(carrier, root, str(position))
        if carrier.data_ptr() == tensor.data_ptr():
            waits.append(wait)
            continue
        wait()
        if transport.rank != root:
            received = flat if carrier.data_ptr() == flat.data_ptr() else carrier
            tensor.copy_(received.view(tensor.shape))
    for wait in waits:
        wait()


def _carrier(flat: torch.Tensor) -> torch.Tensor:
    """The same values, exactly, in a type that every transport accepts."""
    if flat.dtype in _SENT_AS_THEY_ARE:
        return flat
    try:
        return flat.view(torch.uint8)
    except (RuntimeError, TypeError):  # before torch 1.10
        return flat.float() if flat.is_floating_point() else flat.int()

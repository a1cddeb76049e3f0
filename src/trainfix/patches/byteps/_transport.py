"""BytePS has only a sum. So the root pushes its bits as integers, and the others push zeros."""

from __future__ import annotations

import itertools
from typing import Callable, Sequence

import byteps.torch as bps
import torch

from trainfix.patches._broadcast.transport import Transport

# BytePS binds a name to its first size, and keeps a buffer for it for good. A few sizes
# serve any state.
SMALLEST_BYTES, LARGEST_BYTES = 2**12, 2**24
# On the host it also binds a name to its first tensor's address, and goes on using that memory.
_host_buffers: dict[str, torch.Tensor] = {}


class BytePsTransport(Transport):
    def __init__(self) -> None:
        self.rank, self.size = bps.rank(), bps.size()
        # The server overwrites a name's sum when one worker pushes again, even while another is
        # still pulling. So no two sums in a row share a name.
        self._turns = itertools.cycle(("even", "odd"))

    def gather(self, row: Sequence[int]) -> list[list[int]]:
        table = torch.zeros(self.size, len(row), dtype=torch.int64, device="cpu")
        table[self.rank] = torch.tensor(row)
        _add_up(table.view(-1), True, "rows")
        _add_up(table.new_zeros(1), False, "fence")
        rows: list[list[int]] = table.tolist()
        return rows

    def start_broadcast(self, flat: torch.Tensor, root: int, name: str) -> Callable[[], object]:
        for piece in flat.split(LARGEST_BYTES // flat.element_size()):
            _add_up(piece, self.rank == root, next(self._turns))
        return lambda: None


def _add_up(piece: torch.Tensor, contributes: bool, label: str) -> None:
    raw = _reinterpreted(piece, torch.uint8)
    padded = raw.new_zeros(max(SMALLEST_BYTES, 1 << (len(raw) - 1).bit_length()))
    if contributes:
        padded[: len(raw)] = raw
    words = _reinterpreted(padded, torch.int32)  # 0.2.4 takes no narrower integer
    if torch.cuda.is_available() and not words.is_cuda:
        words = words.cuda()
    name = f"trainfix.optimizer.{label}.{len(padded)}"
    if not words.is_cuda:
        words = _host_buffers.setdefault(name, words).copy_(words)
    bps.synchronize(bps.ops.push_pull_async_inplace(words, average=False, name=name))
    piece.copy_(_reinterpreted(words, piece.dtype)[: len(piece)])


def _reinterpreted(flat: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    try:
        return flat.view(dtype)
    except (RuntimeError, TypeError):  # before torch 1.10, only NumPy can
        return torch.from_numpy(flat.cpu().numpy().view(str(dtype).rpartition(".")[2]))

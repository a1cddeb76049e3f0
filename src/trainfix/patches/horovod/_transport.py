from __future__ import annotations

from typing import Callable, Sequence

import horovod.torch as hvd
import torch

from trainfix.patches._broadcast.transport import Transport


class HorovodTransport(Transport):
    def __init__(self) -> None:
        self.rank, self.size = hvd.rank(), hvd.size()

    def gather(self, row: Sequence[int]) -> list[list[int]]:
        own = torch.tensor([row], dtype=torch.int64, device="cpu")
        rows: list[list[int]] = hvd.allgather(own, name="trainfix.optimizer.rows").tolist()
        return rows

    def start_broadcast(self, flat: torch.Tensor, root: int, name: str) -> Callable[[], object]:
        handle = hvd.broadcast_async_(flat, root, name=f"trainfix.optimizer.{name}")
        return lambda: hvd.synchronize(handle)

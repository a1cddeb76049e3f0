"""Broadcast optimizers between real MPI ranks."""

from __future__ import annotations

from typing import Any

from trainfix.repros import _broadcast
from trainfix.repros.horovod._launcher import MpiRanks, prepare, start
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer(prepare, MpiRanks())
_broadcast.add_cases(repro, start)


@repro.case(
    "the root alone has resumed", ranks=2, healthy=True, when=releases("horovod", since="0.22.0")
)
def root_resumed(rank: Rank) -> str:
    import torch

    hvd = start()

    def adam(root: bool) -> Any:
        return _broadcast.trained(torch.optim.Adam(_broadcast.weights()), steps=3 if root else 0)

    return _broadcast.check(
        rank, adam, 0, lambda optimizer: hvd.broadcast_optimizer_state(optimizer, 0)
    )


@repro.case("elastic sync()", ranks=2, when=releases("horovod", since="0.20.0"))
def elastic_sync(rank: Rank) -> None:
    import torch

    hvd = start()

    def sync(optimizer: Any) -> None:
        hvd.elastic.TorchState(torch.nn.Module(), optimizer).sync()

    _broadcast.check(rank, _broadcast.fresh_with_decay, 0, sync)

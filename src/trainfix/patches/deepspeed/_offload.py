"""Where ZeRO-1 and ZeRO-2 keep a gradient when the optimizer is offloaded.

Between micro-batches it is in the parameter's accumulator on the host. The last micro-batch
publishes it: this rank's share goes to the optimizer's gradient, and its norm is noted.
"""

from __future__ import annotations

import weakref
from typing import Any


class Ledger:
    """Parameters, by the optimizer's ids for them."""

    def __init__(self) -> None:
        self.accumulated: set[int] = set()  # in this step
        self.ever_accumulated: set[int] = set()
        self.published: set[int] = set()  # in the step before


_ledgers: weakref.WeakKeyDictionary[Any, Ledger] = weakref.WeakKeyDictionary()


def ledger_of(optimizer: Any) -> Ledger:
    return _ledgers.get(optimizer) or _ledgers.setdefault(optimizer, Ledger())


def offloads(optimizer: Any) -> bool:
    """ZenFlow offloads too, on a schedule of its own."""
    return bool(optimizer.cpu_offload) and not getattr(optimizer, "zenflow", False)


def published_share(optimizer: Any, param_id: int) -> Any:
    group, _, offset, length = optimizer.grad_position[param_id]
    return optimizer.single_partition_of_fp32_groups[group].grad.view(-1).narrow(0, offset, length)


def own_share(optimizer: Any, param_id: int, gradient: Any) -> Any:
    """The part of a parameter's whole gradient that this rank steps with."""
    _, offset, _, length = optimizer.grad_position[param_id]
    return gradient.data.view(-1).narrow(0, offset, length)

"""Where ZeRO-1 and ZeRO-2 keep a gradient when the optimizer is offloaded.

Between micro-batches it is in the parameter's accumulator on the host. The last micro-batch
publishes it: this rank's share goes to the optimizer's gradient, and its norm is noted.
"""

from __future__ import annotations

from typing import Any, Iterable

from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._accounts import Accounts
from trainfix.patches.deepspeed._ledger import Account

MISSUMMED, UNPUBLISHED = "missummed", "unpublished"  # the faults that the two patches correct


class HostSums(Account):
    """Parameters, by the optimizer's ids for them."""

    def __init__(self, optimizer: Any) -> None:
        super().__init__(optimizer)
        self.accumulated: set[int] = set()  # in this step
        self.zeroed: set[int] = set()  # their share of the optimizer's gradient
        # Those whose accumulator would, without the patch, hold this step's total, or anything.
        self.whole_upstream: set[int] = set()
        accumulators = optimizer.accumulated_grads_in_cpu.items()
        self.used_upstream = {param_id for param_id, total in accumulators if total.bool().any()}

    def has_begun(self, optimizer: Any) -> bool:
        """Some releases count the first step's passes from 1."""
        if optimizer.micro_step_id <= 0:
            return False
        return bool(optimizer.accumulated_grads_in_cpu or optimizer.norm_for_param_grads)

    def drop(self, optimizer: Any, everything: bool) -> None:
        if everything:
            self.whole_upstream.clear()
        self.accumulated &= self.whole_upstream
        for key in [key for key in self.corrections if key[0] == MISSUMMED]:
            del self.corrections[key]
        optimizer.reset_cpu_buffers()

    def held(self, optimizer: Any) -> Iterable[Any]:
        lost = self.accumulated - self.whole_upstream
        if lost:
            _device.synchronize()  # copies to the host do not block
        return (optimizer.accumulated_grads_in_cpu[param_id] for param_id in lost)

    def end_window(self) -> None:
        if self.set_by_hand:
            self.zeroed.clear()
        self.accumulated.clear()
        self.whole_upstream.clear()
        super().end_window()


accounts = Accounts(HostSums)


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

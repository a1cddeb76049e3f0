"""Have ZeRO reduce its gradients after the backward pass, in one order, with zeros for the unused.

Then it does not matter which layers a rank ran.
"""

from __future__ import annotations

import weakref
from typing import Any, Callable, Sequence

from trainfix.core.declaration import Original, Patch
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    give_zero_gradient,
    gradient_of,
    has_peers,
    trained_groups,
    wrap_optimizer,
)

ON_GRADIENT = "reduce_ready_partitions_and_remove_grads"

# For each optimizer, the ids of the parameters that this pass has given a gradient, in order.
held_back: weakref.WeakKeyDictionary[Any, list[int]] = weakref.WeakKeyDictionary()
_reduced: weakref.WeakSet[Any] = weakref.WeakSet()  # by one patch, so that no other does it again


def reduce_in_one_order(
    patch: Patch,
    wanted: Callable[[Any], bool] = lambda optimizer: True,
    notice: Callable[[Any, list[int]], None] = lambda optimizer, arrivals: None,
    outside: Sequence[str] = (),
) -> None:
    """`wanted(optimizer)` must be the same on every rank."""

    def applies(optimizer: Any) -> bool:
        if not wanted(optimizer):
            return False
        early = optimizer.partition_gradients or (optimizer.overlap_comm and at_boundary(optimizer))
        return bool(early) and has_peers(optimizer)

    @wrap_optimizer(patch, ON_GRADIENT)
    def hold_back(original: Original, self: Any, param: Any, i: int) -> None:
        if applies(self):
            held_back.setdefault(self, []).append(self.get_param_id(param))
        else:
            original(self, param, i)

    @wrap_optimizer(patch, "independent_gradient_partition_epilogue", outside=outside)
    def reduce_them_all(original: Original, self: Any) -> None:
        if not applies(self) or self in _reduced:
            original(self)
            return
        notice(self, held_back.pop(self, []))
        for group, params in enumerate(trained_groups(self)):
            for param in (parameter for parameter in params if parameter.requires_grad):
                if gradient_of(self, param) is None:
                    give_zero_gradient(self, param)
                self.reduce_independent_p_g_buckets_and_remove_grads(param, group)
        _reduced.add(self)
        try:
            original(self)
        finally:
            _reduced.discard(self)

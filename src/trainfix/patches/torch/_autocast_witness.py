"""Tell whether autocast's cache would have cost a layer its gradient.

The cache cannot be read, and a `no_grad` inside `autocast` is mostly harmless, as in a rotary
embedding. So a few blocks are watched through a hook on every module, ever more rarely.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

from trainfix.patches.torch._autocast_cache import is_cacheable
from trainfix.patches.torch._module_calls import watch_calls

BLOCKS_IN_A_ROW = 4  # a step may have several
BACK_OFF = 8


class Witness:
    def __init__(self, report: Callable[[], None]) -> None:
        self._report = report
        self._suspects, self._next_look, self._blocks_left = 0, 1, 0

    def suspect(self) -> None:
        """A block has gone on with gradients after a stretch without."""
        self._suspects += 1
        if self._suspects == self._next_look:
            self._next_look *= BACK_OFF
            self._blocks_left = BLOCKS_IN_A_ROW

    def watch(self, is_caching: Callable[[], bool]) -> Any:
        """At the start of a block. Return a handle to remove at its end, or None."""
        if not self._blocks_left:
            return None
        self._blocks_left -= 1
        torch = sys.modules["torch"]
        cast_layers = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
        first_had_history: dict[int, bool] = {}

        def before_call(module: Any) -> None:
            if not isinstance(module, cast_layers) or not is_caching():
                return
            weight, has_history = module._parameters.get("weight"), torch.is_grad_enabled()
            if not is_cacheable(weight):
                return
            if not first_had_history.setdefault(id(weight), has_history) and has_history:
                self._report()

        return watch_calls(before_call)

"""Tell whether autocast's cache would have cost a layer its gradient.

The cache cannot be read, and a `no_grad` inside `autocast` is mostly harmless, as in a rotary
embedding. So a few blocks are watched through a hook on every module, ever more rarely.
"""

from __future__ import annotations

import sys
from typing import Any, Callable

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
        if not self._blocks_left or _has_compiled():
            return None
        self._blocks_left -= 1
        torch = sys.modules["torch"]
        cast_layers = (torch.nn.Linear, torch.nn.modules.conv._ConvNd)
        is_compiling = getattr(torch.compiler, "is_compiling", None) or torch._utils.is_compiling
        first_had_history: dict[int, bool] = {}

        def before_forward(module: Any, inputs: object) -> None:
            if is_compiling() or not isinstance(module, cast_layers) or not is_caching():
                return
            weight, has_history = module._parameters.get("weight"), torch.is_grad_enabled()
            if weight is None or not weight.requires_grad or weight.dtype != torch.float32:
                return
            if not first_had_history.setdefault(id(weight), has_history) and has_history:
                self._report()

        return torch.nn.modules.module.register_module_forward_pre_hook(before_forward)


def _has_compiled() -> bool:
    """A hook that comes and goes would make the compiler start over."""
    frames = getattr(sys.modules.get("torch._dynamo.convert_frame"), "input_codes", None)
    return bool(getattr(frames, "seen", None))

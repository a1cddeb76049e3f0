"""The constant by which a `training_step` has scaled its loss, as the loss's graph shows it."""

from __future__ import annotations

import contextlib
from typing import Any

_RANKS_WRAPPER = "_DDPSinkBackward"


def factor_of(loss: Any) -> float:
    factor, node, output = 1.0, loss.grad_fn, 0
    with contextlib.suppress(AttributeError, IndexError, RuntimeError, TypeError):
        while node is not None:
            kind, inputs = type(node).__name__, node.next_functions
            varying = [at for at, (before, _) in enumerate(inputs) if before is not None]
            if kind == _RANKS_WRAPPER:
                node, output = inputs[output]
                continue
            if kind.startswith("MulBackward") and len(varying) == 1:
                factor *= float(node._saved_self if varying == [1] else node._saved_other)
            elif kind.startswith("DivBackward") and varying == [0]:
                factor /= float(node._saved_other) or 1.0
            else:
                break
            node, output = inputs[varying[0]]
    return abs(factor)

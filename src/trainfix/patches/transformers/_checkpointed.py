"""Find the weights that a checkpointed function trains."""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator


def trainable_weights(function: Any) -> Iterator[Any]:
    modules = _layers(function)
    for module in modules:  # `modules()` would also build names, at every call of a frozen layer
        if module is None:
            continue
        state = module.__dict__
        modules += state["_modules"].values()
        # A replica under DataParallel lists its copies apart, and keeps only a bias of None here.
        for weight in (state.get("_former_parameters") or state["_parameters"]).values():
            if weight is not None and weight.requires_grad:
                yield weight


def _layers(function: Any) -> list[Any]:
    """Models checkpoint a layer, a method of it, a partial of either, or a closure over it."""
    import torch

    held: list[Any] = []
    while isinstance(function, functools.partial):
        held += function.args
        function = function.func
    held += [function, getattr(function, "__self__", None)]
    for cell in getattr(function, "__closure__", None) or ():
        with contextlib.suppress(ValueError):  # a variable that was never set
            held.append(cell.cell_contents)
    return [item for item in held if isinstance(item, torch.nn.Module)]

"""Find an engine's outputs in the autograd graph: from 0.18.3 a hook on each one divides."""

from __future__ import annotations

import weakref
from functools import partial
from typing import Any, Iterator, Tuple

from trainfix.core.declaration import Original

MAKE_HOOK = "deepspeed.runtime.utils:OutputBackwardHookManager._make_backward_hook"
Edge = Tuple[Any, int]  # a node, and which of its operation's results is meant


class _Round:
    """The forward calls between two backward passes. One's output may be another's input."""

    def __init__(self, oldest: int) -> None:
        self.oldest = oldest  # the number of the first node that is an output


class Outputs:
    """The outputs of one engine. The marks are on their nodes, and die with the graph."""

    def __init__(self) -> None:
        self.loss_is_divided = False  # in this backward pass, so that no hook should divide
        self.marked_at = -1  # the last micro-batch that had an output
        self._round: _Round | None = None

    def mark(self, tensor: Any) -> int:
        """Note one more hook on this tensor. Return how many it has."""
        node, number = tensor.grad_fn, tensor.grad_fn._sequence_nr()
        self._round = node.metadata[self] = self._round or _Round(number)
        self._round.oldest = min(self._round.oldest, number)
        hooks = node.metadata[self, tensor.output_nr] = self.hooks_on((node, tensor.output_nr)) + 1
        return hooks

    def note_backward(self) -> None:
        self._round = None

    def hooks_on(self, edge: Edge) -> int:
        return int(edge[0].metadata.get((self, edge[1]), 0))

    def feeding(self, start: Any) -> Iterator[tuple[Any, int]]:
        """Each (node, position) at or below the output `start` that takes in another output.

        Nodes are numbered as they are made, so the search ends at the round's oldest output.
        That spares it nearly all of the model.
        """
        oldest = start.metadata[self].oldest
        seen, queue = {start}, [start]
        while queue:
            node = queue.pop()
            for position, (source, result) in enumerate(node.next_functions):
                if source is None or source._sequence_nr() < oldest:
                    continue
                if self.hooks_on((source, result)):
                    yield node, position
                elif source not in seen:
                    seen.add(source)
                    queue.append(source)


_by_engine: weakref.WeakKeyDictionary[Any, Outputs] = weakref.WeakKeyDictionary()


def other_engines(outputs: Outputs) -> list[Outputs]:
    return [other for other in _by_engine.values() if other is not outputs]


def outputs_of(engine: Any) -> Outputs:
    return _by_engine.get(engine) or _by_engine.setdefault(engine, Outputs())


def announce_every_pass(original: Original, self: Any, tensor: Any) -> Any:
    """A fix for MAKE_HOOK. An output tells its engine only of the first pass through it.

    The weights' hooks tell of the next, but ZeRO-1 without `contiguous_gradients` may have none.
    """
    hook, engine = original(self, tensor), getattr(self.preprocess_per_tensor_fn, "__self__", None)
    optimizer = getattr(engine, "optimizer", None)
    if getattr(optimizer, "partition_gradients", True) or getattr(optimizer, "_grad_acc_hooks", 1):
        return hook
    return partial(_announce, hook, self, engine)


def _announce(hook: Original, manager: Any, engine: Any, grad: Any) -> Any:
    import torch

    idle = not engine._running_engine_backward and not engine.optimizer._backward_active_depth
    if idle and torch.autograd._is_checkpoint_valid():  # false under `autograd.grad`
        manager.preprocess_done = False
    return hook(grad)

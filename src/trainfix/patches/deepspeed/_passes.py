"""See a `loss.backward()` before it runs. From 0.18.3 an engine learns of one only from inside."""

from __future__ import annotations

import weakref
from typing import Any, Iterator, NamedTuple

from trainfix.core.declaration import Original
from trainfix.patches.deepspeed._outputs import Edge, outputs_of

BACKWARD = "torch.autograd:backward"
_SCALINGS, _SUMS = ("DivBackward", "MulBackward", "ToCopyBackward"), ("AddBackward", "SubBackward")
_engines: weakref.WeakSet[Any] = weakref.WeakSet()  # that have had an output


class Reach(NamedTuple):
    """Where a backward pass goes before it meets an engine's output."""

    engines: list[Any]  # those whose outputs it meets
    weights: set[int]  # the leaves that it meets instead, by id()
    hides_weights: bool  # it meets a reentrant checkpoint that is older than those outputs


def engine_of(manager: Any) -> Any:
    """The engine of an `OutputBackwardHookManager`, if its hooks divide."""
    engine = getattr(manager.preprocess_per_tensor_fn, "__self__", None)
    if engine is None or engine.pipeline_parallelism:
        return None
    return engine if engine.gradient_accumulation_steps() > 1 else None


def note_the_engine(original: Original, self: Any, tensor: Any) -> Any:
    """A fix for MAKE_HOOK."""
    engine = getattr(self.preprocess_per_tensor_fn, "__self__", None)
    if engine is not None:
        _engines.add(engine)
    return original(self, tensor)


def roots_of(tensors: Any) -> list[Any]:
    """The tensors that the script's own pass starts from. None for an engine's, or a nested one."""
    import torch

    if any(engine._running_engine_backward for engine in _engines):
        return []
    if torch._C._current_graph_task_id() != -1:
        return []
    roots = list(tensors) if isinstance(tensors, (list, tuple)) else [tensors]
    return roots if all(getattr(root, "grad_fn", None) is not None for root in roots) else []


def edges_of(roots: list[Any]) -> list[Edge]:
    return [(root.grad_fn, root.output_nr) for root in roots]


def reach_of(edges: list[Edge]) -> Reach:
    marked = [(engine, outputs_of(engine)) for engine in _engines]
    marked = [(engine, outputs) for engine, outputs in marked if outputs.marked_at >= 0]
    engines, weights, checkpoints, met = {}, set(), [], []
    queue = list(edges) if marked else []
    seen = set(queue)
    while queue:
        edge = queue.pop()
        node = edge[0]
        hooked = {id(engine): engine for engine, outputs in marked if outputs.hooks_on(edge)}
        if hooked:
            engines.update(hooked)
            met.append(node._sequence_nr())
            continue
        if hasattr(node, "variable"):
            weights.add(id(node.variable))
        elif hasattr(node, "run_function"):
            checkpoints.append(node._sequence_nr())
        below = {function for function in node.next_functions if function[0] is not None} - seen
        seen |= below
        queue += below
    hides = bool(met and checkpoints) and min(checkpoints) < min(met)
    return Reach(list(engines.values()), weights, hides)


def is_divided(node: Any, steps: int) -> bool:
    """Whether one of a loss's last operations, which only scale it, takes a step's share."""
    while _only_scales(node):
        number = getattr(node, "_saved_other", None)
        is_free = not getattr(number, "ndim", 0) and getattr(number, "is_cpu", True)  # to read
        share = steps if node.name().startswith("Div") else 1 / steps
        if number is not None and is_free and float(number) == share:
            return True
        node = node.next_functions[0][0]
    return False


def terms_of(loss: Edge, engine: Any) -> Iterator[Edge]:
    """What the script added up to make this loss."""
    outputs, queue, seen = outputs_of(engine), [loss], set()
    while queue:
        term = edge = queue.pop()
        while _only_scales(edge[0]) and not outputs.hooks_on(edge):
            edge = edge[0].next_functions[0]
        node = edge[0]
        if node is None or outputs.hooks_on(edge) or not node.name().startswith(_SUMS):
            yield term
        elif node not in seen:
            seen.add(node)
            queue += [function for function in node.next_functions if function[0] is not None]


def _only_scales(node: Any) -> bool:
    if node is None or not node.name().startswith(_SCALINGS):
        return False
    return all(other[0] is None for other in node.next_functions[1:])

"""Measure by what hooks multiply a gradient where it passes a DeepSpeed engine's outputs.

From 0.18.3 a hook on each output divides it by the accumulation steps. Where one output feeds
another, a patch may multiply it back on the edge between them. Both are measured, not assumed.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Iterable

import torch

from trainfix.checking.watching.backward import nodes_from
from trainfix.checking.watching.calls import BackwardCall
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.sampling import Sample, Sampler, is_plain, local

_MARK = "trainfix.check"  # in a node's metadata, so that a mark dies with its graph
_ROUNDING = 0.02


class Gauge:
    """A gradient's largest magnitude, before some hooks and after them."""

    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self._peaks: dict[str, Sample] = {}

    def note(self, side: str, gradient: Any) -> None:
        gradient = local(gradient)
        if is_plain(gradient) and gradient.numel():
            peak = torch.linalg.vector_norm(gradient.detach(), math.inf)
            self._peaks[side] = self._sampler.keep(peak)

    def factor(self) -> float:
        """Once the samples are read. NaN if the gradient was absent or zero, or overflowed."""
        before, after = (self._peaks.get(side, Sample([0])).values[0] for side in ("in", "out"))
        if len(self._peaks) < 2 or not 0 < before < math.inf or not after < math.inf:
            return math.nan
        # Half precision rounds each division, and that would add up along a path.
        ratio = max(before, after) / min(before, after) if after else 1.0
        if after and abs(ratio - round(ratio)) <= _ROUNDING * ratio:
            return round(ratio) if after > before else 1 / round(ratio)
        return after / before


class Paths:
    """The ways down from one node, each through the nearest output and on from there."""

    def __init__(self, ways: list[tuple[list[Gauge], Paths]]) -> None:
        self._ways = ways
        self._factors: list[float] | None = None if ways else [1.0]

    def factors(self) -> list[float]:
        """The least and the greatest of any way. Empty if none could be measured."""
        if self._factors is None:
            products = [
                _product(gauge.factor() for gauge in gauges) * further
                for gauges, below in self._ways
                for further in below.factors()
            ]
            known = [product for product in products if not math.isnan(product)]
            self._factors = [min(known), max(known)] if known else []
        return self._factors


class EngineHook:
    """The hook that an engine has put on one of its outputs."""

    def __init__(self, engine: Any) -> None:
        self.engine = engine
        self.ids: set[int] = set()  # among the tensor's hooks, with the two that measure it
        self.gauge: Gauge | None = None  # for the running backward call

    def note(self, side: str, gradient: Any) -> None:
        if self.gauge is not None:
            self.gauge.note(side, gradient)


class EngineOutputs:
    def __init__(self, hooks: Hooks, sampler: Sampler) -> None:
        self._hooks, self._sampler = hooks, sampler
        self._is_any_marked = False

    def follow(self, deepspeed: Any) -> None:
        manager = getattr(deepspeed.runtime.utils, "OutputBackwardHookManager", None)
        self._hooks.around(manager, "_traverse_and_register_hooks", self._mark)

    def measure(self, call: BackwardCall, roots: list[Any]) -> Measurement:
        nodes = nodes_from(root.grad_fn for root in roots) if self._is_any_marked else []
        found = Measurement()
        for node in nodes:
            for hook in (hook for hooks in node.metadata.get(_MARK, {}).values() for hook in hooks):
                hook.gauge = Gauge(self._sampler)
                found.add_hook(hook.engine, hook.gauge)
                call.undo.callback(setattr, hook, "gauge", None)
        for node in nodes:
            for position, edge in enumerate(node.next_functions):
                gauges = [hook.gauge for hook in _hooks_on(*edge) if hook.gauge]
                if gauges:
                    found.edges[node, position] = [self._gauge_edge(call, node, position), *gauges]
        return found

    def _mark(self, manager: Any, outputs: Any, *_: Any, **__: Any) -> Observation:
        """Hooks run in the order in which they were added, so two of ours enclose the engine's."""
        if not isinstance(outputs, torch.Tensor) or outputs.grad_fn is None:
            yield
            return
        hook = EngineHook(getattr(manager.preprocess_per_tensor_fn, "__self__", None))
        older, note = set(outputs._backward_hooks or ()), self._hooks.safe(hook.note)
        outputs.register_hook(partial(note, "in"))
        yield
        outputs.register_hook(partial(note, "out"))
        hook.ids = set(outputs._backward_hooks or ()) - older
        marks = outputs.grad_fn.metadata.setdefault(_MARK, {})
        marks.setdefault(outputs.output_nr, []).append(hook)
        self._is_any_marked = True

    def _gauge_edge(self, call: BackwardCall, node: Any, position: int) -> Gauge:
        """Our first hook is added now, and our last just before the node runs."""
        gauge, safe = Gauge(self._sampler), self._hooks.safe

        def add_last(_: Any) -> None:
            last = node.register_hook(safe(lambda sent, _: gauge.note("out", sent[position])))
            call.undo.callback(last.remove)

        note_first = safe(lambda sent, _: gauge.note("in", sent[position]))
        first = node.register_hook(note_first)
        call.undo.callback(first.remove)
        # A retained graph may keep hooks from its last pass, which would run before our first.
        makers = {getattr(hook, "__module__", "") for hook in first.hooks_dict_ref().values()}
        if makers == {note_first.__module__}:
            call.undo.callback(node.register_prehook(safe(add_last)).remove)
        return gauge


class Measurement:
    """The gauges of one backward call. It holds the graph, so it must not outlive the call."""

    def __init__(self) -> None:
        self.engine: Any = None  # the owner of the output that is nearest to the loss
        self.hooks: list[Gauge] = []
        self.edges: dict[tuple[Any, int], list[Gauge]] = {}  # those that lead to an output
        self._paths: dict[Any, Paths] = {}

    def add_hook(self, engine: Any, gauge: Gauge) -> None:
        self.engine = engine if self.engine is None else self.engine
        self.hooks.append(gauge)

    def paths_from(self, start: Any) -> Paths:
        if start not in self._paths:
            ways, queue, seen = [], [start] if self.edges else [], {start, None}
            for node in queue:
                for position, (source, _) in enumerate(node.next_functions):
                    if (node, position) in self.edges:
                        ways.append((self.edges[node, position], self.paths_from(source)))
                    elif source not in seen:
                        seen.add(source)
                        queue.append(source)
            self._paths[start] = Paths(ways)
        return self._paths[start]


def has_other_hooks(tensor: Any) -> bool:
    """Than an engine's, and those that measure them."""
    ids = set(getattr(tensor, "_backward_hooks", None) or ())
    engines = _hooks_on(tensor.grad_fn, tensor.output_nr) if ids else []
    return bool(ids.difference(*(hook.ids for hook in engines)))


def _hooks_on(node: Any, output_number: int) -> list[EngineHook]:
    return [] if node is None else node.metadata.get(_MARK, {}).get(output_number, [])


def _product(factors: Iterable[float]) -> float:
    product = 1.0
    for factor in factors:
        product *= factor
    return product

"""What autograd produces for each weight in each backward call."""

from __future__ import annotations

import contextlib
from functools import partial
from typing import Any, Callable, Container, Iterable, Iterator

import torch

from trainfix.checking.records import Backward
from trainfix.checking.watching import losses
from trainfix.checking.watching.callers import caller
from trainfix.checking.watching.census import Census
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.sampling import (
    Sample,
    Sampler,
    coordinates,
    dtype_of,
    is_in_memory,
    is_plain,
    local,
)
from trainfix.checking.watching.weights import Tracked


def nodes_from(roots: Iterable[Any]) -> list[Any]:
    found = dict.fromkeys(root for root in roots if root is not None)
    queue = list(found)
    for node in queue:
        for following, _ in node.next_functions:
            if following is not None and following not in found:
                found[following] = None
                queue.append(following)
    return queue


class Call:
    """One backward call of the job's, with those that checkpointing makes inside it."""

    def __init__(self, number: int, steps_before: int) -> None:
        self.number, self.steps_before = number, steps_before
        self.caller = caller()
        self.visits: dict[Tracked, Visit] = {}
        self.losses: list[losses.Loss] = []
        self.reaches_an_input = self.casts_a_weight = False
        self.scale = Sample([1.0])
        self.excess: Callable[[float], float] | None = None  # given the loss scale
        self.undo = contextlib.ExitStack()

    def record(self, scale: float) -> Backward:
        terms = [term for term in (loss.term(scale) for loss in self.losses) if term]
        return Backward(*self.caller, terms, self.excess(scale) if self.excess else None)


class Visit:
    """One weight in one call. `found` and `left` are its `.grad`, before and after."""

    def __init__(self, call: Call, found: Sample | None) -> None:
        self.call, self.found = call, found
        self.left: Sample | None = None
        self.used: Sample | None = None
        self.produced: list[Sample] = []
        self.dtype = ""


class Autograd:
    def __init__(
        self, hooks: Hooks, sampler: Sampler, census: Census, held: Container[int]
    ) -> None:
        """held: the ids of the tensors that are in an optimizer."""
        self.calls, self.steps = 0, 0
        self.current: Call | None = None
        self.on_start: list[Callable[[Call, list[Any]], None]] = []  # is given the roots
        self.on_end: list[Callable[[Call], None]] = []
        self._hooks, self._sampler, self._census, self._held = hooks, sampler, census, held
        self._inputs = losses.Inputs(hooks)
        self._aside = 0  # calls of `autograd.grad` under way, which fill no `.grad`
        hooks.around(torch.autograd, "backward", self._backward)

    def look_at(self, weight: Tracked) -> Sample | None:
        outlet = weight.outlet
        return outlet.sample(self._sampler, outlet.holder.grad) if outlet else None

    def _backward(self, tensors: Any, *_: Any, **__: Any) -> Observation:
        roots = list(tensors) if isinstance(tensors, (tuple, list)) else [tensors]
        roots = [root for root in roots if isinstance(root, torch.Tensor)]
        if self.current is not None:
            self._hook_graph(self.current, roots, [])
            yield
            return
        self.calls += 1
        call = self.current = Call(self.calls, self.steps)
        try:
            call.undo.enter_context(self._setting_grad_aside())
            self._hook_graph(call, roots, self._inputs.take())
            for tell_start in self.on_start:
                tell_start(call, roots)
            yield
            for tell_end in self.on_end:
                tell_end(call)
            for weight, visit in call.visits.items():
                visit.left = self.look_at(weight)
        finally:
            self.current = None
            call.undo.close()
            call.visits = {}
            for loss in call.losses:
                loss.node = None

    def _hook_graph(self, call: Call, roots: list[Any], inputs: list[Any]) -> None:
        leaves = []
        for node in nodes_from(root.grad_fn for root in roots):
            kind = type(node).__name__
            if kind == "AccumulateGrad":
                leaves.append(node.variable)
            elif kind == "ToCopyBackward0":
                call.casts_a_weight |= hasattr(node.next_functions[0][0], "variable")
            elif "Loss" in kind or "Entropy" in kind:
                self._hook_loss(call, node, inputs)
        weights = [leaf for leaf in leaves if self._is_a_weight(leaf)]
        call.reaches_an_input |= len(weights) < len(leaves)
        self._census.meet(weights)
        for weight in map(self._census.track, weights):
            if weight not in call.visits and weight.leaf.requires_grad:
                visit = call.visits[weight] = Visit(call, self.look_at(weight))
                note = self._hooks.safe(partial(self._note, weight, visit))
                call.undo.callback(weight.leaf.register_hook(note).remove)

    def _hook_loss(self, call: Call, node: Any, inputs: list[Any]) -> None:
        if losses.is_loss(type(node).__name__):
            call.losses.append(losses.Loss(node, self._sampler, inputs))
            call.undo.callback(node.register_hook(self._hooks.safe(call.losses[-1].note)).remove)

    def _is_a_weight(self, leaf: Any) -> bool:
        is_known = id(leaf) in self._held or self._census.is_tracked(leaf)
        return is_known or isinstance(leaf, torch.nn.Parameter)

    def _note(self, weight: Tracked, visit: Visit, gradient: Any) -> None:
        if gradient is None or self._aside:
            return
        weight.is_ever_reached = True
        if not visit.dtype:
            weight.visits.append(visit)
        gradient, leaf, at = local(gradient), local(weight.leaf), coordinates(weight.size)
        visit.dtype = dtype_of(gradient)
        if not is_plain(gradient) or gradient.numel() != weight.size:
            weight.doubt = "its gradient is sparse, complex or of a tensor subclass"
            return
        visit.produced.append(self._sampler.take(gradient, at))
        if is_plain(leaf) and leaf.numel() == weight.size and is_in_memory(leaf):
            visit.used = self._sampler.take(leaf, at)

    @contextlib.contextmanager
    def _setting_grad_aside(self) -> Iterator[None]:
        """A hand-written checkpoint asks for a weight's gradient, and then returns it too."""
        original = torch.autograd.grad

        def grad(*args: Any, **kwargs: Any) -> Any:
            self._aside += 1
            try:
                return original(*args, **kwargs)
            finally:
                self._aside -= 1

        torch.autograd.grad = grad
        try:
            yield
        finally:
            torch.autograd.grad = original

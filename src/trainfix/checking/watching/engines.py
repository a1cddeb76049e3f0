"""DeepSpeed's engine: what weight it gives a loss, and when its user reaches past it."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Iterable

import torch

from trainfix.checking.watching.backward import Autograd
from trainfix.checking.watching.calls import BackwardCall
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.outputs import EngineOutputs, Gauge, Paths, has_other_hooks
from trainfix.checking.watching.sampling import Sample, Sampler


class Engines:
    def __init__(self, hooks: Hooks, sampler: Sampler, autograd: Autograd) -> None:
        self.doubt = ""  # about the gradients since the last step
        self.is_inside = 0  # of an engine's own calls
        self._hooks, self._sampler, self._autograd = hooks, sampler, autograd
        self._due: tuple[Any, float] | None = None  # a loss, and the weight that it should get
        self._outputs = EngineOutputs(hooks, sampler)
        self._calls_at_step = 0

    def follow(self, deepspeed: Any) -> None:
        engine = deepspeed.DeepSpeedEngine
        self._autograd.on_start.append(self._start)
        self._outputs.follow(deepspeed)
        self._hooks.around(engine, "backward", self._backward)
        self._hooks.around(engine, "zero_grad", self._clear)
        self._hooks.around(torch.nn.Module, "zero_grad", self._clear)
        for name in (
            "safe_set_full_grad",
            "safe_set_local_grad",
            "safe_update_full_grad_vectorized",
        ):
            self._hooks.around(deepspeed.utils, name, self._edit)

    def follow_optimizer(self, optimizer: Any) -> None:
        self._hooks.around(type(optimizer), "zero_grad", self._clear)

    def take_doubt(self) -> str:
        doubt, self.doubt, self._calls_at_step = self.doubt, "", self._autograd.calls
        return doubt

    def _backward(self, engine: Any, *args: Any, **kwargs: Any) -> Observation:
        self.follow_optimizer(engine.optimizer)
        loss = args[0] if args else kwargs.get("loss")
        steps = engine.gradient_accumulation_steps() if kwargs.get("scale_wrt_gas", True) else 1
        # The order of the other arguments differs between releases.
        # A weight that the caller's own hook gives the loss is not the engine's.
        is_known = len(args) < 2 and not has_other_hooks(loss)
        self._due = (loss, 1 / steps if is_known else 0)
        self.is_inside += 1
        try:
            yield
        finally:
            self._due, self.is_inside = None, self.is_inside - 1

    def _clear(self, *_: Any, **__: Any) -> Observation:
        is_mid_step = self._autograd.calls > self._calls_at_step
        if is_mid_step and not self.is_inside and not self._autograd.running:
            self.doubt = "your code calls zero_grad() between backward and the engine's step"
        yield

    def _edit(self, *_: Any, **__: Any) -> Observation:
        self.doubt = "your code sets gradients"
        yield

    def _start(self, call: BackwardCall, roots: list[Any]) -> None:
        measured = self._outputs.measure(call, roots)
        for function in call.losses:
            function.factor = partial(_least, measured.paths_from(function.node))
        engine, loss, due = measured.engine, roots[0] if len(roots) == 1 else None, 0.0
        if self._due:
            loss, due = self._due
        elif engine is not None and vars(engine).get("pipeline_parallelism"):
            gauges = measured.hooks  # the last stage has divided already, so none of them may
            call.excess = lambda _: _worst(map(Gauge.factor, gauges))
        elif engine is not None:
            due = 1 / engine.gradient_accumulation_steps()
        if not due or loss is None or getattr(loss, "grad_fn", None) is None or loss.numel() != 1:
            return
        weights, paths = self._weights_of(loss, call), measured.paths_from(loss.grad_fn)
        is_scaled = self._due is not None  # or else the job puts the loss scale on, in the graph

        def excess(scale: float) -> float:
            weight = weights[0].values[0] / (scale if is_scaled else 1) if weights else math.nan
            return _worst(weight * factor / due for factor in paths.factors())

        call.excess = excess

    def _weights_of(self, loss: Any, call: BackwardCall) -> list[Sample]:
        """Will hold the gradient that reaches the loss, after the hooks on it."""
        weights: list[Sample] = []
        position = loss.output_nr

        def note(_: Any, given: tuple[Any, ...]) -> None:
            if given[position] is not None:
                weights.append(self._sampler.number(given[position]))

        call.undo.callback(loss.grad_fn.register_hook(self._hooks.safe(note)).remove)
        return weights


def _least(paths: Paths) -> float:
    return min(paths.factors(), default=math.nan)


def _worst(ratios: Iterable[float]) -> float:
    """The one that is furthest from 1."""
    known = (ratio for ratio in ratios if not math.isnan(ratio))
    return max(known, key=lambda ratio: abs(ratio - 1), default=math.nan)

"""DeepSpeed's engine: what weight it gives a loss, and when its user reaches past it."""

from __future__ import annotations

import functools
from typing import Any

import torch

from trainfix.checking.watching.backward import Autograd, nodes_from
from trainfix.checking.watching.calls import BackwardCall
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.sampling import Sample, Sampler
from trainfix.patches.deepspeed import tensor_backward_scaling


class Engines:
    def __init__(self, hooks: Hooks, sampler: Sampler, autograd: Autograd) -> None:
        self.doubt = ""  # about the gradients since the last step
        self.is_inside = 0  # of an engine's own calls
        self._hooks, self._sampler, self._autograd = hooks, sampler, autograd
        self._due: tuple[Any, float] | None = None  # a loss, and the weight that it should get
        self._root: tuple[Any, list[Sample]] | None = None
        self._divided: dict[Any, int] = {}  # the nodes at which a hook divided, and by what
        self._hooked: Any = None  # the engine whose hook ran
        self._calls_at_step = 0

    def follow(self, deepspeed: Any) -> None:
        engine = deepspeed.DeepSpeedEngine
        self._autograd.on_start.append(self._start)
        self._autograd.on_end.append(self._end)
        self._hooks.around(engine, "backward", self._backward)
        self._hooks.around(engine, "_backward_prologue_per_tensor", self._divide)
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
        is_known = len(args) < 2 and not _has_callers_hook(loss)
        self._due = (loss, 1 / steps if is_known else 0)
        self.is_inside += 1
        try:
            yield
        finally:
            self._due, self.is_inside = None, self.is_inside - 1

    def _divide(self, engine: Any, gradient: Any) -> Observation:
        self._hooked = engine
        if (yield) is not gradient and self._autograd.running:
            self._divided[torch._C._current_autograd_node()] = engine.gradient_accumulation_steps()

    def _clear(self, *_: Any, **__: Any) -> Observation:
        is_mid_step = self._autograd.calls > self._calls_at_step
        if is_mid_step and not self.is_inside and not self._autograd.running:
            self.doubt = "your code calls zero_grad() between backward and the engine's step"
        yield

    def _edit(self, *_: Any, **__: Any) -> Observation:
        self.doubt = "your code sets gradients"
        yield

    def _start(self, call: BackwardCall, roots: list[Any]) -> None:
        loss: Any = self._due[0] if self._due else roots[0] if len(roots) == 1 else None
        self._root, self._divided, self._hooked = None, {}, None
        if getattr(loss, "grad_fn", None) is not None and loss.numel() == 1:
            weights: list[Sample] = []
            self._root, position = (loss.grad_fn, weights), loss.output_nr

            def note(_: Any, given: tuple[Any, ...]) -> None:
                if given[position] is not None:
                    weights.append(self._sampler.number(given[position]))

            call.undo.callback(loss.grad_fn.register_hook(self._hooks.safe(note)).remove)

    def _end(self, call: BackwardCall) -> None:
        divided, root, hooked = self._divided, self._root, self._hooked
        self._root, self._divided, self._hooked = None, {}, None

        # That patch multiplies again between two hooks, so that only the first one counts.
        is_undone = tensor_backward_scaling.patch.triggered and not self._due

        @functools.lru_cache(maxsize=None)
        def divisor_below(node: Any) -> int:
            below = (
                [child for child in nodes_from([node])[1:] if child in divided] if divided else []
            )
            if below and is_undone:
                return 1 if node in nodes_from(divided) else divided[below[0]]
            return max((divided[child] * divisor_below(child) for child in below), default=1)

        for loss in call.losses:
            loss.factor = 1 / divisor_below(loss.node)
        if root and root[1] and self._due and self._due[1]:
            weight, due = root[1][0], self._due[1] * divisor_below(root[0])
            call.excess = lambda scale: weight.values[0] / due / scale
        elif hooked is not None and vars(hooked).get("pipeline_parallelism"):
            again = max(divided.values(), default=1)  # the last stage has divided already
            call.excess = None if self._due else lambda _: 1 / again
        elif root and root[1] and hooked is not None and not self._due:
            weight, due = root[1][0], divisor_below(root[0]) / hooked.gradient_accumulation_steps()
            call.excess = lambda _: weight.values[0] / due


def _has_callers_hook(loss: Any) -> bool:
    """A weight that such a hook gives the loss is not the engine's."""
    hooks = (getattr(loss, "_backward_hooks", None) or {}).values()
    engines = ("deepspeed.", tensor_backward_scaling.__name__)  # that patch stands in for its hooks
    functions = (getattr(hook, "func", hook) for hook in hooks)
    return any(
        not str(getattr(function, "__module__", "")).startswith(engines) for function in functions
    )

"""One optimizer's own step: its weights, gradients and state before it, and the weights after."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable, Iterator, Mapping

import torch

from trainfix.checking.records import Share, Values
from trainfix.checking.watching import formulas
from trainfix.checking.watching.sampling import Sample, Sampler, dtype_of, local
from trainfix.checking.watching.weights import Enrolment, Piece

_HOOKS = ("optimizer_step_pre_hooks", "optimizer_step_post_hooks")


def holders_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class Part:
    """One piece, in one step."""

    def __init__(self, piece: Piece, options: dict[str, Any], before: Sample) -> None:
        self.piece, self.options, self.before = piece, options, before
        self.dtype = dtype_of(piece.holder)
        self.after: Sample | None = None
        self.gradient: Sample | None = None
        self.has_gradient = piece.holder.grad is not None
        self.norm: Sample | None = None
        self.count = Sample([0])
        self.state: dict[str, Sample] = {}


class Update:
    def __init__(self, optimizer: Any, formula: formulas.Formula | None, sampler: Sampler) -> None:
        self.optimizer, self.formula, self._sampler = optimizer, formula, sampler
        self.groups = list(optimizer.param_groups)
        self.parts: list[Part] = []
        self.unknown = "" if formula else f"{type(optimizer).__name__} is not a known optimizer"
        everyones = vars(sys.modules["torch.optim.optimizer"])
        if any(getattr(optimizer, f"_{hook}", None) for hook in _HOOKS) or any(
            everyones.get(f"_global_{hook.replace('_step', '')}") for hook in _HOOKS
        ):
            self.unknown = "the optimizer has step hooks"
        # A fused optimizer is handed the loss scale, and skips an overflow itself.
        scale, overflow = (getattr(optimizer, name, None) for name in ("grad_scale", "found_inf"))
        self._scale = sampler.number(1 if scale is None else scale)
        self._overflow = sampler.number(0 if overflow is None else overflow)

    def begin(self, pieces_of: Callable[[Any], list[Piece]], with_norms: bool) -> None:
        for group in self.groups:
            options = {**formulas.implied_options(self.optimizer), **group, "params": None}
            for name, value in options.items():
                if isinstance(value, torch.Tensor) and value.numel() == 1:
                    options[name] = self._sampler.number(value)
            for piece in (piece for holder in group["params"] for piece in pieces_of(holder)):
                before = piece.sample(self._sampler, piece.holder)
                if before is not None:
                    self.parts.append(Part(piece, options, before))
                    self._read_state(self.parts[-1], with_norms)

    def _read_state(self, part: Part, with_norms: bool) -> None:
        piece, sampler = part.piece, self._sampler
        part.gradient = piece.sample(sampler, piece.holder.grad)
        if with_norms and part.gradient is not None:
            own = (
                local(piece.holder.grad).detach().reshape(-1).narrow(0, piece.offset, piece.length)
            )
            part.norm = sampler.number(own.norm())
        state = self.optimizer.state.get(piece.holder, {}) if self.formula else {}
        part.count = sampler.number(state.get("step", 0))
        for name in self.formula.state if self.formula else ():
            sample = piece.sample(sampler, state.get(name))
            if sample is not None:
                part.state[name] = sample

    def end(self) -> None:
        for part in self.parts:
            part.after = part.piece.sample(self._sampler, part.piece.holder)

    # The rest needs the samples read.

    @property
    def is_skipped(self) -> bool:
        return bool(self._overflow.values[0])

    @property
    def is_fresh(self) -> bool:
        """Whether it has made state that it did not have."""
        had = any(part.state for part in self.parts)
        states = (self.optimizer.state.get(part.piece.holder, {}) for part in self.parts)
        names = self.formula.state if self.formula else ()
        return not had and any(state.get(name) is not None for state in states for name in names)

    @property
    def counts_an_empty_step(self) -> bool:
        """Adam has counted a step, and has seen no gradient."""
        squares = [part.state["exp_avg_sq"] for part in self.parts if "exp_avg_sq" in part.state]
        is_counted = any(part.count.values[0] for part in self.parts)
        return (
            is_counted
            and any(square.values for square in squares)
            and not any(value for square in squares for value in square.values)
        )

    def shares(self, enrolled: Mapping[int, Enrolment | None]) -> Iterator[tuple[Piece, Share]]:
        for part in self.parts:
            piece, gradient = part.piece, None
            if part.after is None or (part.has_gradient and part.gradient is None):
                continue
            group = {
                k: v.values[0] if isinstance(v, Sample) else v for k, v in part.options.items()
            }
            if part.gradient is not None:
                gradient = [value / self._scale.values[0] for value in part.gradient.values]
            first = enrolled.get(id(piece.weight.leaf)) or enrolled.get(id(piece.holder))
            share = Share(
                name=piece.weight.label,
                start=piece.start,
                at=piece.at,
                dtype=part.dtype,
                before=part.before.values,
                after=part.after.values,
                gradient=gradient,
                delivered=None,
                intended=self._intended(part, gradient, group),
                rate=number_or_none(group.get("lr")),
                base_rate=number_or_none(group.get("initial_lr")),
                decay=number_or_none(group.get("weight_decay")),
                first_settings=list(first) if first else None,
                squared_norm=part.norm.values[0] ** 2 if part.norm else None,
            )
            yield piece, share

    def _intended(self, part: Part, gradient: Values | None, group: Any) -> Values | None:
        if self.formula is None or self.unknown:
            return None
        if gradient is None:
            return [0.0] * len(part.before.values)
        changes = []
        for at, weight in enumerate(part.before.values):
            state = {name: sample.values[at] for name, sample in part.state.items()}
            state["step"] = part.count.values[0]
            try:
                changes.append(self.formula.change(weight, gradient[at], state, group))
            except (ArithmeticError, ValueError):  # where torch would give inf or nan
                changes.append(math.nan)
        return changes


def number_or_none(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) else None

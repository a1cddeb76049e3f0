"""One optimizer's own step: its weights, gradients and state before it, and the weights after."""

from __future__ import annotations

import math
import sys
from typing import Any, Callable, Iterator, Mapping

import torch

from trainfix.checking.records import Shard, Values
from trainfix.checking.watching import formulas
from trainfix.checking.watching.registry import GroupSettings
from trainfix.checking.watching.sampling import Sample, Sampler, dtype_of, local
from trainfix.checking.watching.weights import ShardView

_HOOKS = ("optimizer_step_pre_hooks", "optimizer_step_post_hooks")


def holders_of(optimizer: Any) -> list[Any]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]


class ShardSamples:
    """One shard's samples in one step."""

    def __init__(self, view: ShardView, options: dict[str, Any], before: Sample) -> None:
        self.view, self.options, self.before = view, options, before
        self.dtype = dtype_of(view.holder)
        self.after: Sample | None = None
        self.gradient: Sample | None = None
        self.has_gradient = view.holder.grad is not None
        self.norm: Sample | None = None
        self.count = Sample([0])
        self.state: dict[str, Sample] = {}


class Update:
    def __init__(self, optimizer: Any, formula: formulas.Formula | None, sampler: Sampler) -> None:
        self.optimizer, self.formula, self._sampler = optimizer, formula, sampler
        self.groups = list(optimizer.param_groups)
        self.shard_samples: list[ShardSamples] = []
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

    def begin(self, views_of: Callable[[Any], list[ShardView]], with_norms: bool) -> None:
        for group in self.groups:
            options = {**formulas.implied_options(self.optimizer), **group, "params": None}
            for name, value in options.items():
                if isinstance(value, torch.Tensor) and value.numel() == 1:
                    options[name] = self._sampler.number(value)
            count = self._count_of(group)
            for view in (view for holder in group["params"] for view in views_of(holder)):
                before = view.sample(self._sampler, view.holder)
                if before is not None:
                    self.shard_samples.append(ShardSamples(view, options, before))
                    self._read_state(self.shard_samples[-1], with_norms)
                    self.shard_samples[-1].count = count or self.shard_samples[-1].count

    def _count_of(self, group: dict[str, Any]) -> Sample | None:
        if self.formula is None or not self.formula.counts_by_group:
            return None
        stepped = [holder for holder in group["params"] if holder.grad is not None]
        state = self.optimizer.state.get(stepped[-1], {}) if stepped else {}
        return self._sampler.number(state.get("step", group.get("step", 0)))

    def _read_state(self, samples: ShardSamples, with_norms: bool) -> None:
        view, sampler = samples.view, self._sampler
        samples.gradient = view.sample(sampler, view.holder.grad)
        if with_norms and samples.gradient is not None:
            own = local(view.holder.grad).detach().reshape(-1).narrow(0, view.offset, view.length)
            samples.norm = sampler.number(own.norm())
        state = self.optimizer.state.get(view.holder, {}) if self.formula else {}
        samples.count = sampler.number(state.get("step", 0))
        for name in self.formula.state if self.formula else ():
            sample = view.sample(sampler, state.get(name))
            if sample is not None:
                samples.state[name] = sample

    def end(self) -> None:
        for samples in self.shard_samples:
            samples.after = samples.view.sample(self._sampler, samples.view.holder)

    # The rest needs the samples read.

    @property
    def is_skipped(self) -> bool:
        return bool(self._overflow.values[0])

    @property
    def is_fresh(self) -> bool:
        """Whether it has made state that it did not have."""
        had = any(samples.state for samples in self.shard_samples)
        states = (
            self.optimizer.state.get(samples.view.holder, {}) for samples in self.shard_samples
        )
        names = self.formula.state if self.formula else ()
        return not had and any(state.get(name) is not None for state in states for name in names)

    @property
    def counts_an_empty_step(self) -> bool:
        """Adam has counted a step, and has seen no gradient."""
        squares = [
            samples.state["exp_avg_sq"]
            for samples in self.shard_samples
            if "exp_avg_sq" in samples.state
        ]
        is_counted = any(samples.count.values[0] for samples in self.shard_samples)
        return (
            is_counted
            and any(square.values for square in squares)
            and not any(value for square in squares for value in square.values)
        )

    def shards(
        self, settings: Mapping[int, GroupSettings | None]
    ) -> Iterator[tuple[ShardView, Shard]]:
        for samples in self.shard_samples:
            view, gradient = samples.view, None
            if samples.after is None or (samples.has_gradient and samples.gradient is None):
                continue
            group = {
                k: v.values[0] if isinstance(v, Sample) else v for k, v in samples.options.items()
            }
            if samples.gradient is not None:
                gradient = [value / self._scale.values[0] for value in samples.gradient.values]
            initial = settings.get(id(view.weight.leaf)) or settings.get(id(view.holder))
            shard = Shard(
                name=view.weight.label,
                start=view.start,
                positions=view.positions,
                dtype=samples.dtype,
                before=samples.before.values,
                after=samples.after.values,
                gradient=gradient,
                delivered=None,
                expected_change=self._expected_change(samples, gradient, group),
                rate=number_or_none(group.get("lr")),
                base_rate=number_or_none(group.get("initial_lr")),
                decay=number_or_none(group.get("weight_decay")),
                initial_settings=list(initial) if initial else None,
                squared_norm=samples.norm.values[0] ** 2 if samples.norm else None,
            )
            yield view, shard

    def _expected_change(
        self, samples: ShardSamples, gradient: Values | None, group: Any
    ) -> Values | None:
        if self.formula is None or self.unknown:
            return None
        if gradient is None:
            return [0.0] * len(samples.before.values)
        changes = []
        for index, weight in enumerate(samples.before.values):
            state = {name: sample.values[index] for name, sample in samples.state.items()}
            state["step"] = samples.count.values[0]
            try:
                changes.append(self.formula.change(weight, gradient[index], state, group))
            except (ArithmeticError, ValueError):  # where torch would give inf or nan
                changes.append(math.nan)
        return changes


def number_or_none(value: object) -> float | None:
    return float(value) if isinstance(value, (int, float)) else None

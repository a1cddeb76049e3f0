"""The loss scale of torch's GradScaler, and clipping by torch's own functions."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from trainfix.checking.watching.backward import Autograd
from trainfix.checking.watching.calls import BackwardCall
from trainfix.checking.watching.hooks import Hooks, Observation
from trainfix.checking.watching.sampling import Sample, Sampler

_MEANT_SCALED = 0.01  # a limit above this share of the loss scale was multiplied by it
_GUARD = 1e-6  # torch adds it to the norm


class Clip(NamedTuple):
    limit: float
    norm: Sample | None
    scale: Sample  # that was on the gradients
    calls_before: int


class Scaling:
    def __init__(self, hooks: Hooks, sampler: Sampler, autograd: Autograd) -> None:
        self.clips: list[Clip] = []
        self._hooks, self._sampler, self._autograd = hooks, sampler, autograd
        self._next_scale: Sample | None = None
        self._on_gradients = Sample([1.0])
        autograd.on_start.append(self._start)
        hooks.around(torch.nn.utils, "clip_grad_norm_", self._clip_by_norm)
        hooks.around(torch.nn.utils, "clip_grads_with_norm_", self._clip_with_norm)
        hooks.around(torch.nn.utils, "clip_grad_value_", self._clip_otherwise)
        base = getattr(getattr(torch, "amp", None), "GradScaler", torch.cuda.amp.GradScaler)
        self.follow_scaler(base)

    def follow_scaler(self, kind: Any) -> None:
        self._hooks.around(kind, "scale", self._scale)
        self._hooks.around(kind, "unscale_", self._unscale)

    def follow_fsdp(self, fsdp: Any) -> None:
        self._hooks.around(fsdp.FullyShardedDataParallel, "clip_grad_norm_", self._clip_otherwise)

    def factor(self) -> float | None:
        """By which this step's clipping scaled the gradients. Samples are read."""
        factor = 1.0
        for limit, norm, _, _ in self.clips:
            if norm is None or math.isinf(limit):
                return None
            factor *= min(limit / (norm.values[0] + _GUARD), 1)
        return factor

    def take(self, first_call: int) -> tuple[float | None, str]:
        """The limit of this step's clipping, and what was wrong with it. Samples are read."""
        clips, self.clips = self.clips, []
        if not clips:
            return None, ""
        if all(clip.calls_before < first_call for clip in clips):
            is_empty = all(clip.norm and not clip.norm.values[0] for clip in clips)
            return math.inf, "early" if is_empty else ""
        for limit, norm, scale, _ in clips:
            is_unmeant = scale.values[0] > 1 and limit < scale.values[0] * _MEANT_SCALED
            if is_unmeant and norm and norm.values[0] > limit:
                return limit, "scaled"
        return math.inf, ""

    def _scale(self, scaler: Any, *_: Any, **__: Any) -> Observation:
        yield
        if scaler._enabled and scaler._scale is not None:
            self._next_scale = self._sampler.number(scaler._scale)

    def _unscale(self, *_: Any, **__: Any) -> Observation:
        self._on_gradients = Sample([1.0])
        yield

    def _start(self, call: BackwardCall, _: list[Any]) -> None:
        call.scale = self._on_gradients = self._next_scale or call.scale
        self._next_scale = None

    def _clip_by_norm(self, parameters: Any, max_norm: Any, *_: Any, **__: Any) -> Observation:
        before = len(self.clips)
        norm = yield
        del self.clips[before:]  # newer releases do it through `clip_grads_with_norm_`
        self._note(max_norm, self._sampler.number(norm))

    def _clip_with_norm(
        self, parameters: Any, max_norm: Any, total_norm: Any, *_: Any, **__: Any
    ) -> Observation:
        yield
        self._note(max_norm, self._sampler.number(total_norm))

    def _clip_otherwise(self, *_: Any, **__: Any) -> Observation:
        yield
        self._note(math.inf, None)

    def _note(self, max_norm: Any, norm: Sample | None) -> None:
        limit = float(max_norm) if isinstance(max_norm, (int, float)) else math.inf
        self.clips.append(Clip(limit, norm, self._on_gradients, self._autograd.calls))

"""Turn what was sampled around one step into its record."""

from __future__ import annotations

import math
from typing import Any, Mapping

from trainfix.checking.records import RankStep
from trainfix.checking.watching import zero
from trainfix.checking.watching.accumulation import AccumulatedGradient, values_of
from trainfix.checking.watching.discovery import key_of
from trainfix.checking.watching.hooks import Hooks
from trainfix.checking.watching.registry import Registry
from trainfix.checking.watching.schedulers import schedules_of
from trainfix.checking.watching.stepping import StepScope
from trainfix.checking.watching.weights import TrackedWeight


class StepRecorder:
    def __init__(self, hooks: Hooks, registry: Registry) -> None:
        self.first_call = 0  # of the backward calls in the last step
        self._hooks, self._registry = hooks, registry
        self._engines: dict[TrackedWeight, int] = {}  # by their first weights
        self._called: set[int] = set()  # the keys of modules
        self._idled: set[int] = set()  # the ids of optimizers

    def of(self, scope: StepScope) -> RankStep:
        """The samples have been read."""
        is_engine = scope.engine is not None
        gradients = {weight: AccumulatedGradient(weight, is_engine) for weight in scope.weights}
        calls = {
            contribution.call
            for gradient in gradients.values()
            for contribution in gradient.counted
        }
        calls_in_order = sorted(calls, key=lambda call: call.number)
        self.first_call = calls_in_order[0].number if calls else 0
        scales = {call.scale.values[0] for call in calls}
        scale = scope.scale * max(scales, default=1.0)
        doubt = scope.doubt or ("its losses were scaled differently" if len(scales) > 1 else "")
        weights = [
            gradient.record(self._registry.label(weight)) for weight, gradient in gradients.items()
        ]
        for tracked, weight in zip(gradients, weights):
            weight.doubt = weight.doubt or doubt
            weight.was_called = key_of(tracked.module) in self._called
        workers = [update.optimizer for update in scope.updates]
        step = RankStep(
            self._model_of(scope),
            1 + max((weight.steps for weight in scope.weights), default=0),
            type(workers[0] if workers else scope.optimizer).__name__,
            weights,
            [],
            [call.record(scale) for call in calls_in_order],
            sorted({weight.wrapper for weight in scope.weights} - {""}),
            scale,
            is_engine,
        )
        self._add_shards(step, scope, gradients)
        step.thrown_away = max((gradient.thrown_away for gradient in gradients.values()), default=0)
        step.schedules = list(schedules_of(self._registry.schedulers, [scope.optimizer, *workers]))
        if is_engine:
            step.setup = zero.setup_of(scope.engine)
            step.is_skipped |= not scope.updates and bool(vars(scope.optimizer).get("overflow"))
            limit = scope.engine.gradient_clipping()
            step.clip = (
                (math.inf if zero.is_split_by_tensor(scope.engine) else limit) if limit else None
            )
        step.setup += ["checkpointing"] * self._registry.has_checkpointing
        step.setup += ["mixed-precision"] * any(call.casts_a_weight for call in calls)
        self._close(step, scope)
        return step

    def _add_shards(
        self,
        step: RankStep,
        scope: StepScope,
        gradients: Mapping[TrackedWeight, AccumulatedGradient],
    ) -> None:
        for update in scope.updates:
            step.unknown = step.unknown or update.unknown
            step.is_skipped |= update.is_skipped
            step.is_fresh |= update.is_fresh
            for view, shard in update.shards(self._registry.group_settings):
                if view.weight not in gradients:  # a master copy that is laid out in an unknown way
                    step.has_own_masters = True
                    continue
                delivered = gradients[view.weight].delivered
                shard.delivered = values_of(delivered) if delivered else None
                step.shards.append(shard)
                view.weight.stepped_gradient = shard.gradient if update.formula else None
        step.is_idle = scope.is_idle and not any(any(shard.gradient or ()) for shard in step.shards)
        step.after_hidden_step = self._follows_a_hidden_step(scope, step.is_idle)

    def _follows_a_hidden_step(self, scope: StepScope, is_idle: bool) -> bool:
        """Whether a step without gradients has left its mark on Adam's count."""
        ids = {id(update.optimizer) for update in scope.updates}
        idled = [update for update in scope.updates if id(update.optimizer) in self._idled]
        self._idled = self._idled | ids if is_idle else self._idled - ids
        return not is_idle and bool(idled) and all(update.counts_an_empty_step for update in idled)

    def _close(self, step: RankStep, scope: StepScope) -> None:
        seems_dead = not any(any(weight.magnitude_sum) for weight in step.weights)
        for weight in scope.weights:
            weight.contributions, weight.seems_dead = [], seems_dead
            weight.steps += not step.is_idle
            if step.backwards and not weight.is_ever_reached and weight.module is not None:
                self._listen_to(weight)
        # Tensors with gradients that are not autograd's may be copies of the model's weights.
        unreached = {
            weight.label
            for weight in scope.weights
            if not (weight.is_ever_reached or weight.replica_ranks)
        }
        step.has_own_masters |= not step.is_engine and any(
            shard.name in unreached and any(shard.gradient or ()) for shard in step.shards
        )
        step.orphans = [
            weight.name for weight in self._registry.weights if self._is_an_orphan(weight)
        ]

    def _is_an_orphan(self, weight: TrackedWeight) -> bool:
        """It gets gradients, and nothing moves it, by hand or otherwise."""
        if weight.label or weight.grad_view is None or weight.module is None or weight.doubt:
            return False
        if (
            id(weight.grad_view.holder) in self._registry.group_settings
            or len(weight.contributions) < 2
        ):
            return False
        weight.contributions = [weight.contributions[0], weight.contributions[-1]]
        first, last = (
            values_of(contribution.working_copy) for contribution in weight.contributions
        )
        return weight.is_ever_reached and first == last

    def _listen_to(self, weight: TrackedWeight) -> None:
        if weight.leaf.requires_grad:
            self._hooks.before_call(type(weight.module), self._note_call)

    def _note_call(self, module: Any, _: Any) -> None:
        if module.training:
            self._called.add(key_of(module))

    def _model_of(self, scope: StepScope) -> str:
        if scope.engine is None:
            return scope.weights[0].label if scope.weights else ""
        return f"engine {self._engines.setdefault(scope.weights[0], len(self._engines))}"

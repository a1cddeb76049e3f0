"""Turn what was sampled around one step into its record."""

from __future__ import annotations

import math
from typing import Any, Mapping

from trainfix.checking.records import Step
from trainfix.checking.watching import zero
from trainfix.checking.watching.census import Census
from trainfix.checking.watching.hooks import Hooks
from trainfix.checking.watching.schedulers import schedules_of
from trainfix.checking.watching.stepping import Scope
from trainfix.checking.watching.weights import Enrolment, Tracked
from trainfix.checking.watching.window import Window, values_of


class Notes:
    def __init__(
        self, hooks: Hooks, census: Census, enrolled: Mapping[int, Enrolment | None]
    ) -> None:
        self.first_call = 0  # of the backward calls in the last step
        self._hooks, self._census, self._enrolled = hooks, census, enrolled
        self._engines: dict[Tracked, int] = {}  # by their first weights
        self._called: set[int] = set()  # the ids of modules
        self._idled: set[int] = set()  # the ids of optimizers

    def of(self, scope: Scope) -> Step:
        """The samples have been read."""
        is_engine = scope.engine is not None
        windows = {weight: Window(weight, is_engine) for weight in scope.weights}
        calls = {visit.call for window in windows.values() for visit in window.counted}
        calls_in_order = sorted(calls, key=lambda call: call.number)
        self.first_call = calls_in_order[0].number if calls else 0
        scales = {call.scale.values[0] for call in calls}
        scale = scope.scale * max(scales, default=1.0)
        doubt = scope.doubt or ("its losses were scaled differently" if len(scales) > 1 else "")
        weights = [window.record(self._census.label(weight)) for weight, window in windows.items()]
        for tracked, weight in zip(windows, weights):
            weight.doubt = weight.doubt or doubt
            weight.was_called = id(tracked.module) in self._called
        workers = [update.optimizer for update in scope.updates]
        step = Step(
            self._team_of(scope),
            1 + max((weight.steps for weight in scope.weights), default=0),
            type(workers[0] if workers else scope.optimizer).__name__,
            weights,
            [],
            [call.record(scale) for call in calls_in_order],
            sorted({weight.wrapper for weight in scope.weights} - {""}),
            scale,
            is_engine,
        )
        self._add_shares(step, scope, windows)
        step.thrown_away = max((window.thrown_away for window in windows.values()), default=0)
        step.schedules = list(schedules_of(self._census.schedulers, [scope.optimizer, *workers]))
        if is_engine:
            step.setup = zero.setup_of(scope.engine)
            step.is_skipped |= not scope.updates and bool(vars(scope.optimizer).get("overflow"))
            limit = scope.engine.gradient_clipping()
            step.clip = (
                (math.inf if zero.is_split_by_tensor(scope.engine) else limit) if limit else None
            )
        step.setup += ["checkpointing"] * self._census.has_checkpointing
        step.setup += ["mixed-precision"] * any(call.casts_a_weight for call in calls)
        self._close(step, scope)
        return step

    def _add_shares(self, step: Step, scope: Scope, windows: Mapping[Tracked, Window]) -> None:
        for update in scope.updates:
            step.unknown = step.unknown or update.unknown
            step.is_skipped |= update.is_skipped
            step.is_fresh |= update.is_fresh
            for piece, share in update.shares(self._enrolled):
                if piece.weight not in windows:  # a master copy that is laid out in an unknown way
                    step.has_own_masters = True
                    continue
                delivered = windows[piece.weight].delivered
                share.delivered = values_of(delivered) if delivered else None
                step.shares.append(share)
                piece.weight.last_gradient = share.gradient if update.formula else None
        step.is_idle = scope.is_idle and not any(any(share.gradient or ()) for share in step.shares)
        step.after_hidden_step = self._follows_a_hidden_step(scope, step.is_idle)

    def _follows_a_hidden_step(self, scope: Scope, is_idle: bool) -> bool:
        """Whether a step without gradients has left its mark on Adam's count."""
        ids = {id(update.optimizer) for update in scope.updates}
        idled = [update for update in scope.updates if id(update.optimizer) in self._idled]
        self._idled = self._idled | ids if is_idle else self._idled - ids
        return not is_idle and bool(idled) and all(state.counts_an_empty_step for state in idled)

    def _close(self, step: Step, scope: Scope) -> None:
        for weight in scope.weights:
            weight.visits = []
            weight.steps += not step.is_idle
            if step.backwards and not weight.is_ever_reached and weight.module is not None:
                self._listen_to(weight)
        # Tensors with gradients that are not autograd's may be copies of the model's weights.
        unreached = {
            weight.label for weight in scope.weights if not (weight.is_ever_reached or weight.peers)
        }
        step.has_own_masters |= not step.is_engine and any(
            share.name in unreached and any(share.gradient or ()) for share in step.shares
        )
        step.orphans = [
            weight.name for weight in self._census.weights if self._is_an_orphan(weight)
        ]

    def _is_an_orphan(self, weight: Tracked) -> bool:
        """It gets gradients, and nothing moves it, by hand or otherwise."""
        if weight.label or weight.outlet is None or weight.module is None or weight.doubt:
            return False
        if id(weight.outlet.holder) in self._enrolled or len(weight.visits) < 2:
            return False
        weight.visits = [weight.visits[0], weight.visits[-1]]
        first, last = (values_of(visit.used) for visit in weight.visits)
        return first == last

    def _listen_to(self, weight: Tracked) -> None:
        if weight.leaf.requires_grad:
            self._hooks.before_call(type(weight.module), self._note_call)

    def _note_call(self, module: Any, _: Any) -> None:
        if module.training:
            self._called.add(id(module))

    def _team_of(self, scope: Scope) -> str:
        if scope.engine is None:
            return scope.weights[0].label if scope.weights else ""
        return f"engine {self._engines.setdefault(scope.weights[0], len(self._engines))}"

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
        calls = {visit.call for one in windows.values() for visit in one.counted}
        calls_in_order = sorted(calls, key=lambda call: call.number)
        self.first_call = calls_in_order[0].number if calls else 0
        scales = {call.scale.values[0] for call in calls}
        scale = scope.scale * max(scales, default=1.0)
        doubt = scope.doubt or ("its losses were scaled differently" if len(scales) > 1 else "")
        weights = [one.record(self._census.label(weight)) for weight, one in windows.items()]
        for tracked, weight in zip(windows, weights):
            weight.doubt = weight.doubt or doubt
            weight.was_called = id(tracked.module) in self._called
        workers = [one.optimizer for one in scope.updates]
        step = Step(
            self._team_of(scope),
            1 + max((one.steps for one in scope.weights), default=0),
            type(workers[0] if workers else scope.optimizer).__name__,
            weights,
            [],
            [call.record(scale) for call in calls_in_order],
            sorted({one.wrapper for one in scope.weights} - {""}),
            scale,
            is_engine,
        )
        self._add_shares(step, scope, windows)
        step.thrown_away = max((one.thrown_away for one in windows.values()), default=0)
        step.schedules = list(schedules_of(self._census.schedulers, [scope.optimizer, *workers]))
        if is_engine:
            step.setup = zero.setup_of(scope.engine)
            step.is_skipped |= not scope.updates and bool(vars(scope.optimizer).get("overflow"))
            limit = scope.engine.gradient_clipping()
            step.clip = (math.inf if zero.is_split_by_tensor(scope.engine) else limit) if limit else None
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
        step.is_idle = scope.is_idle and not any(any(one.gradient or ()) for one in step.shares)
        step.after_hidden_step = self._follows_a_hidden_step(scope, step.is_idle)

    def _follows_a_hidden_step(self, scope: Scope, is_idle: bool) -> bool:
        """Whether a step without gradients has left its mark on Adam's count."""
        ids = {id(one.optimizer) for one in scope.updates}
        idled = [one for one in scope.updates if id(one.optimizer) in self._idled]
        self._idled = self._idled | ids if is_idle else self._idled - ids
        return not is_idle and bool(idled) and all(one.counts_an_empty_step for one in idled)

    def _close(self, step: Step, scope: Scope) -> None:
        stepped = set(scope.weights)
        for weight in scope.weights:
            weight.visits = []
            weight.steps += not step.is_idle
            if step.backwards and not weight.is_ever_reached and weight.module is not None:
                self._listen_to(weight)
        # Loose tensors that autograd never reaches may be copies of weights that it does.
        step.has_own_masters |= any(
            one.module is None and not one.is_ever_reached for one in scope.weights
        )
        for weight in self._census.weights:
            holder = weight.outlet.holder if weight.outlet else None
            is_held = id(weight.leaf) in self._enrolled or id(holder) in self._enrolled
            if weight.visits and not (is_held or weight.steps or weight in stepped):
                is_sure = holder is not None and weight.module is not None and not weight.doubt
                step.orphans += [weight.name] if is_sure and _stays(weight) else []
                weight.visits = weight.visits[-1:]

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


def _stays(weight: Tracked) -> bool:
    """Nothing moves it, by hand or otherwise."""
    first, last = (values_of(one.used) for one in (weight.visits[0], weight.visits[-1]))
    return len(weight.visits) > 1 and first == last

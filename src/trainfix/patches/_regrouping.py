"""Step some weights with the options of another of their optimizer's groups.

They are in that group only while the optimizer steps. So scripts, schedulers and checkpoints find
the groups that the library built, and a saved state loads with the patch or without it. One key in
the saved group says that its weights were moved. Only DeepSpeed, which flattens each group into
one tensor, is given the new groups for good.
"""

from __future__ import annotations

import contextlib
import weakref
from typing import Any, Iterable, Iterator, Mapping

from trainfix.core.declaration import Original, Patch
from trainfix.core.errors import TrainfixError
from trainfix.core.settings import variable
from trainfix.patches._footing import accelerate, marks, owner, trainer
from trainfix.patches._instance_methods import wrap_method
from trainfix.patches._overrides import override_name

MARKER = f"{marks.PREFIX}regrouped_until_step"

_moves: weakref.WeakSet[Move] = weakref.WeakSet()


def keep(patch: Patch) -> None:
    """Add the hooks that a patch needs if it makes a `Move`."""
    trainer.keep(patch)
    accelerate.keep(patch)
    marks.keep(patch)
    patch.wrap("deepspeed.runtime.engine:DeepSpeedEngine.__init__", optional=True)(_for_deepspeed)


def _for_deepspeed(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    optimizer = args[2] if len(args) > 2 else kwargs.get("optimizer")
    # By its groups, since accelerate may have handed them to one of DeepSpeed's optimizers.
    groups = {id(group) for group in getattr(optimizer, "param_groups", ())}
    for move in [move for move in _moves if id(move.source) in groups]:
        move.make_for_good(optimizer)
    original(self, *args, **kwargs)


class Move:
    """Of `weights`, from the group `source` to `target`. `order` has the model's weights."""

    def __init__(
        self,
        patch: Patch,
        optimizer: Any,
        weights: Iterable[Any],
        source: dict[str, Any],
        target: dict[str, Any],
        order: Iterable[Any],
    ) -> None:
        self.patch, self.optimizer, self.source, self.target = patch, optimizer, source, target
        moved = set(map(id, weights))
        self._weights = {
            at: parameter for at, parameter in enumerate(source["params"]) if id(parameter) in moved
        }
        self._size = len(source["params"])
        self._order = {id(weight): place for place, weight in enumerate(order)}
        self._owner: object = optimizer  # of the footing, until a step or a load settles it
        self._is_for_good = False
        wrap_method(optimizer, "step", self._step)
        wrap_method(optimizer, "state_dict", self._state_dict)
        wrap_method(optimizer, "load_state_dict", self._load_state_dict)
        _moves.add(self)

    def make_for_good(self, optimizer: Any) -> None:
        layout = self._layout()
        if layout is None:
            return
        if self.patch.corrects(self._owner):
            self.source["params"], self.target["params"] = layout[0], self._sorted(layout[1])
        self._is_for_good = True

        def load(original: Original, state_dict: Any) -> Any:
            if len(state_dict["param_groups"]) != len(optimizer.param_groups):
                raise TrainfixError(
                    "the checkpoint has other optimizer groups than DeepSpeed was started with. "
                    f"Set {variable(self.patch.id)} to 0 if it was written without that patch, "
                    "and to 1 if it was written with it."
                )
            return original(state_dict)

        wrap_method(optimizer, "load_state_dict", load)

    def _step(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        with self._moved():
            return original(*args, **kwargs)

    @contextlib.contextmanager
    def _moved(self) -> Iterator[None]:
        layout = self._layout()
        if layout and self._owner is not self:  # the optimizer may outlive the run that resumed it
            self._settle(self.patch.is_on(self._owner))
        if layout is None or not self.patch.corrects(self):
            yield
            return
        with override_name(self.source, "params", layout[0]), override_name(
            self.target, "params", layout[1]
        ):
            yield

    def _state_dict(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        state = original(*args, **kwargs)
        if self._layout() and self.patch.is_on(self._owner) and "param_groups" in state:
            # In a group, because FSDP drops any other key.
            groups, place = list(state["param_groups"]), self._places()[0]
            groups[place] = {**groups[place], MARKER: _steps_in(state)}
            return {**state, "param_groups": groups}
        return state

    def _load_state_dict(self, original: Original, state_dict: Any, *args: Any, **kw: Any) -> Any:
        places, layout = self._places(), self._layout()
        saved = [dict(group) for group in state_dict.get("param_groups", ())]
        # A run without trainfix hands the marker on, but not its steps.
        until = [group.pop(MARKER) for group in saved if MARKER in group]
        was_on = bool(until) and _steps_in(state_dict) <= until[0]
        if layout and len(saved) == len(self.optimizer.param_groups):
            was_on = self._ungroup(layout, *(saved[place] for place in places)) or was_on
        if saved:
            state_dict = {**state_dict, "param_groups": saved}
        result = original(state_dict, *args, **kw)
        if places:  # loading makes new groups
            self.source, self.target = (self.optimizer.param_groups[place] for place in places)
        if layout and was_on != self.patch.is_on(self._owner):
            self._settle(was_on)
        return result

    def _ungroup(
        self, layout: tuple[list[Any], list[Any]], source: dict[str, Any], target: dict[str, Any]
    ) -> bool:
        """Put a state that was saved in the new groups, as by trainfix 0.5, into the library's."""
        weights = [*layout[0], *self._sorted(layout[1])]
        if hasattr(weights[0], "device_mesh"):  # FSDP2 has done so, by name, and left no trace
            return self.patch.choice.is_named and self.patch.is_on(self._owner)
        if [len(source["params"]), len(target["params"])] != list(map(len, layout)):
            return False
        keys = [*source["params"], *target["params"]]
        if hasattr(weights[0], "_fsdp_flattened"):  # FSDP has numbered them as this optimizer does
            weights, keys = [*self.source["params"], *self.target["params"]], sorted(keys)
        key_of = dict(zip(map(id, weights), keys))
        for saved, own in ((source, self.source), (target, self.target)):
            saved["params"] = [key_of[id(weight)] for weight in own["params"]]
        return True

    def _settle(self, is_on: bool) -> None:
        owner.settle(self.patch, self, is_on, like=self.optimizer)
        self._owner = self

    def _layout(self) -> tuple[list[Any], list[Any]] | None:
        """The two groups' weights after the move, or None if the script has left none to move."""
        if self._is_for_good or not self._places():
            return None
        weights, moved = self.source["params"], set(map(id, self._weights.values()))
        leaving = [weight for weight in weights if id(weight) in moved]
        if not leaving and len(weights) == self._size and moved.isdisjoint(self._held()):
            # accelerate has put each weight's shard in its place.
            self._weights = {at: weights[at] for at in self._weights}
            return self._layout()
        staying = [weight for weight in weights if id(weight) not in moved]
        return (staying, [*self.target["params"], *leaving]) if leaving else None

    def _held(self) -> Iterator[int]:
        return (
            id(parameter) for group in self.optimizer.param_groups for parameter in group["params"]
        )

    def _places(self) -> list[int]:
        """The two groups' numbers, unless the script has replaced or dropped one."""
        place_of = {id(group): place for place, group in enumerate(self.optimizer.param_groups)}
        pair = [id(self.source), id(self.target)]
        return [place_of[key] for key in pair] if set(pair) <= place_of.keys() else []

    def _sorted(self, weights: list[Any]) -> list[Any]:
        return sorted(weights, key=lambda weight: self._order.get(id(weight), len(self._order)))


def _steps_in(saved: Mapping[str, Any]) -> int:
    states = [state for state in saved.get("state", {}).values() if isinstance(state, dict)]
    return max((int(state.get("step", 0)) for state in states), default=0)

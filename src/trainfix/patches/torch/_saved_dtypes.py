"""Whether an optimizer kept its state in another dtype than a weight, or the weight has changed."""

from __future__ import annotations

import collections
import weakref
from typing import Any, Hashable, Iterator

from trainfix.core.declaration import Original, Patch
from trainfix.patches.torch import _comparing

# An attribute, as a module's state has one: a further key would upset those who walk the keys.
NOTE = "_trainfix_dtypes"

# The dtypes in each model's checkpoint. Not by weight: torch cannot swap one that has a weakref.
_loaded: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
# For each optimizer, by id, its weights' dtypes when it was given them or last loaded a state.
_given: weakref.WeakKeyDictionary[Any, dict[int, Any]] = weakref.WeakKeyDictionary()


def follow(patch: Patch) -> None:
    patch.wrap("torch.optim.optimizer:Optimizer.add_param_group")(_noting_the_group)
    patch.wrap("torch.nn.modules.module:Module.load_state_dict")(_noting_the_weights)


def _noting_the_group(original: Original, self: Any, param_group: Any) -> Any:
    result = original(self, param_group)
    remember(self, self.param_groups[-1:])
    return result


def remember(optimizer: Any, groups: Any) -> None:
    if isinstance(optimizer, Hashable):
        dtypes = {id(weight): weight.dtype for group in groups for weight in group["params"]}
        _given.setdefault(optimizer, {}).update(dtypes)


def _noting_the_weights(
    original: Original, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    result = original(self, state_dict, *args, **kwargs)
    assigns = args[1] if len(args) > 1 else kwargs.get("assign")  # then the caller has cast them
    if isinstance(state_dict, dict) and isinstance(self, Hashable) and not assigns:
        dtypes = {name: getattr(value, "dtype", None) for name, value in dict.items(state_dict)}
        _loaded[self] = {**_loaded.pop(self, {}), **dtypes}
    return result


def note(optimizer: Any, state_dict: Any) -> None:
    """Name the dtypes of each weight and then of its state."""
    noted, given = {}, _given.get(optimizer, {}) if isinstance(optimizer, Hashable) else {}
    for key, weight, state in states_in(optimizer, state_dict):
        if given.get(id(weight), weight.dtype) != weight.dtype:
            continue  # the model was cast since, and this state may be from before
        others = {tensor.dtype for tensor in _tensors_in(state) if tensor.is_floating_point()}
        noted[key] = [str(weight.dtype), *sorted(map(str, others))]
    if noted and type(state_dict["state"]) is dict:
        state_dict["state"] = collections.OrderedDict(state_dict["state"])
        setattr(state_dict["state"], NOTE, noted)


def states_in(optimizer: Any, state_dict: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each weight that has a state, between its key and that state."""
    states = state_dict.get("state") if isinstance(state_dict, dict) else None
    if isinstance(states, dict):  # else a hook has given it another layout
        for group, saved in zip(optimizer.param_groups, state_dict.get("param_groups", ())):
            for weight, key in zip(group["params"], saved["params"]):
                if key in states:
                    yield key, weight, states[key]


class Evidence:
    def __init__(self, optimizer: Any, state_dict: Any) -> None:
        self._states = list(states_in(optimizer, state_dict))
        self._noted = getattr(state_dict["state"], NOTE, {}) if self._states else {}
        self._loaded_from: dict[int, Any] | None = None
        self._has_masters: bool | None = None

    def was_beside(self, key: Any, weight: Any, dtype: Any) -> bool | None:
        """Whether a state of `dtype` went with a weight of this one's dtype. None if unknown."""
        import torch

        if key in self._noted:
            saved, *others = self._noted[key]
            return saved == str(weight.dtype) and str(dtype) in others
        if not weight.is_floating_point() or torch.finfo(dtype).bits < 8 * weight.element_size():
            return False  # it may have been narrowed only to save space, and the cast loses nothing
        if self._loaded_from is None:
            self._loaded_from = _dtypes_in_checkpoints()
        if id(weight) in self._loaded_from:
            return bool(self._loaded_from[id(weight)] == weight.dtype)
        if self._has_masters is None:
            self._has_masters = all(_holds_a_master(*state[1:]) for state in self._states)
        return self._has_masters or None


def _dtypes_in_checkpoints() -> dict[int, Any]:
    return {
        id(weight): dtypes[name]
        for model, dtypes in list(_loaded.items())
        for name, weight in model.named_parameters()
        if name in dtypes
    }


def _holds_a_master(weight: Any, state: Any) -> bool:
    """A finer copy of the weight, which a run that had it in that precision would not need."""
    finer = (
        tensor for tensor in _tensors_in(state) if tensor.element_size() > weight.element_size()
    )
    return any(is_cast_of(weight, saved) for saved in finer)


def is_cast_of(tensor: Any, source: Any) -> bool:
    """Of a sharded tensor, only this rank's part is compared."""
    return _comparing.is_cast_of(
        *(getattr(held, "_local_tensor", held) for held in (tensor, source))
    )


def _tensors_in(state: Any) -> Iterator[Any]:
    import torch

    if torch.is_tensor(state):
        yield state
    elif isinstance(state, (dict, list, tuple)):
        for value in state.values() if isinstance(state, dict) else state:
            yield from _tensors_in(value)

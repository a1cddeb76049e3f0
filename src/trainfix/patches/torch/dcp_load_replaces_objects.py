from __future__ import annotations

import collections
from typing import Any, Iterator, Mapping, OrderedDict

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.torch._comparing import is_cast_of, is_plain

LOAD = "torch.distributed.checkpoint.state_dict_loader:load"

patch = Patch(
    "torch-dcp-load-replaces-objects",
    summary="After distributed checkpointing's `load`, a `save` of that dict writes stale state",
    symptoms=[SILENT],
    cause="`load` replaces each model or optimizer in the dict with the state that it read. Only "
    "the tensors in that state follow the run.",
    fix="Each such state leads back to its object, so a later `save` or `load` reaches the object. "
    "A script may still read it as a dict, and one that it edits is saved as it is.",
    affects=releases("torch", since="2.4", fixed="2.6"),
    meets=rare("one dict to load and then save"),
    default_since="0.6.0",
    links=["https://github.com/pytorch/pytorch/pull/138575"],
    unpatched="a distributed checkpoint was saved with the rates and counts that had been loaded.",
    fingerprint=Fingerprint(LOAD, digests=["7519f0597419"]),
)


@patch.wrap(LOAD, optional=True)
def keep_the_objects(original: Original, state_dict: Any, *args: Any, **kwargs: Any) -> Any:
    before = {key: value for key, value in state_dict.items() if hasattr(value, "load_state_dict")}
    result = original(state_dict, *args, **kwargs)
    for key, owner in before.items():
        if state_dict[key] is not owner and isinstance(state_dict[key], dict):
            state_dict[key] = _LoadedState(state_dict[key], owner)
    return result


class _LoadedState(OrderedDict[Any, Any]):
    """With its two methods, torch takes it for the object whose state it is."""

    __slots__ = ("_leaves", "_owner")

    def __init__(self, state: Any = (), owner: Any = None) -> None:
        super().__init__(state)
        self.__dict__.update(getattr(state, "__dict__", {}))  # a module's `_metadata`
        self._owner: Any = owner._owner if isinstance(owner, _LoadedState) else owner
        self._leaves = dict(_leaves_of(self))

    def state_dict(self) -> Any:
        if not self._matches(self, lambda first, other: first is other):
            self._owner = None  # the script has edited it, so it need no longer fit the object
        if self._owner is None:
            return dict(self)
        state = self._owner.state_dict()
        if not patch.triggered and not self._matches(state, _has_followed):
            patch.trigger()
        return state

    def load_state_dict(self, state: Any) -> None:
        if self._owner is not None:
            self._owner.load_state_dict(state)

    def _matches(self, state: Any, is_same: Any) -> bool:
        leaves = dict(_leaves_of(state))
        return leaves.keys() == self._leaves.keys() and all(
            is_same(leaf, self._leaves[path]) for path, leaf in leaves.items()
        )

    def __reduce__(self) -> Any:
        """A copy or a pickle holds only the state."""
        return collections.OrderedDict, (), vars(self) or None, None, iter(self.items())


def _leaves_of(state: Any, *path: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(state, (Mapping, list)):
        for key, value in state.items() if isinstance(state, Mapping) else enumerate(state):
            yield from _leaves_of(value, *path, key)
    else:
        yield path, state


def _has_followed(current: Any, loaded: Any) -> bool:
    """Sharded tensors are not compared, which would take a collective."""
    import torch

    if not torch.is_tensor(current):
        return repr(current) == repr(loaded)
    if not is_plain(current) or not is_plain(loaded):
        return True
    return current.data_ptr() == loaded.data_ptr() or is_cast_of(current, loaded)

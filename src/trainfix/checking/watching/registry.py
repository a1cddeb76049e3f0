"""What the watch knows of the job's weights, parameter groups and schedulers."""

from __future__ import annotations

import collections
import weakref
from typing import Any, Iterable, NamedTuple

from trainfix.checking.watching.weights import ShardView, TrackedWeight


class GroupSettings(NamedTuple):
    """A parameter group, as it was made."""

    rate: float
    decay: float


class Registry:
    def __init__(self) -> None:
        self.schedulers: list[Any] = []
        self.models: list[weakref.ref[Any]] = []
        self.has_checkpointing = False  # transformers' own; it may leave no trace in the graph
        self.views: dict[int, list[ShardView]] = {}  # by the holder's id
        self.names: dict[int, tuple[str, Any]] = {}  # by a parameter's id, with its module
        # By the id of each tensor in an optimizer. None if that is older than the watch.
        self.group_settings: dict[int, GroupSettings | None] = {}
        self._tracked: dict[int, TrackedWeight] = {}  # by the leaf's id
        self._labels: collections.Counter[str] = collections.Counter()

    @property
    def weights(self) -> Iterable[TrackedWeight]:
        return self._tracked.values()

    def track(self, leaf: Any, numel: int | None = None) -> TrackedWeight:
        if id(leaf) not in self._tracked:
            weight = self._tracked[id(leaf)] = TrackedWeight(leaf, numel)
            weight.name, weight.module = self.names.get(id(leaf), (weight.name, None))
            if hasattr(leaf, "_local_tensor"):
                weight.doubt, weight.may_differ = "it is split by tensor parallelism", True
        return self._tracked[id(leaf)]

    def is_tracked(self, leaf: Any) -> bool:
        return id(leaf) in self._tracked

    def views_of(self, holder: Any) -> list[ShardView]:
        if id(holder) not in self.views:
            weight = self.track(holder)
            self.views[id(holder)] = [ShardView(weight, holder, 0, weight.numel, 0)]
        return self.views[id(holder)]

    def label(self, weight: TrackedWeight) -> str:
        """Weights of one name are numbered as they are first stepped, and so alike on all ranks."""
        if not weight.label:
            self._labels[weight.name] += 1
            count = self._labels[weight.name]
            weight.label = weight.name + (f" (model {count})" if count > 1 else "")
        return weight.label

"""Finds the job's modules, wrappers, optimizers and schedulers among Python's live objects.

A search sees those that are older than the watch, and needs no hook in a forward pass.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import re
from typing import Any, Iterable

import torch

from trainfix.checking.watching import wrappers
from trainfix.checking.watching.weights import Piece, Tracked

_WRAPPING = re.compile(r"^(module\.|_forward_module\.)+|_(orig_mod|\w+_wrapped_module)\.")
_SOUGHT = {
    *("Module", "Optimizer", "LRScheduler", "_LRScheduler", "ReduceLROnPlateau", "LocalSGD"),
    *("WarmupLR", "WarmupCosineLR", "OneCycle", "LRRangeTest", "FSDPParamGroup", "FlatParamHandle"),
    *("DistributedDataParallel", "DeepSpeedEngine"),
}


def live_objects() -> dict[str, list[Any]]:
    """By the name of a base class."""
    found, names = collections.defaultdict(list), {}
    for candidate in gc.get_objects():
        kind = type(candidate)
        if id(kind) not in names:
            bases = type.__dict__["__mro__"].__get__(kind)
            names[id(kind)] = _SOUGHT.intersection(base.__name__ for base in bases)
        for name in names[id(kind)]:
            found[name].append(candidate)
    return found


class Census:
    def __init__(self) -> None:
        self.schedulers: list[Any] = []
        self.has_checkpointing = False  # transformers' own; it may leave no trace in the graph
        self.pieces: dict[int, list[Piece]] = {}  # by the holder's id
        self._tracked: dict[int, Tracked] = {}  # by the leaf's id
        self._names: dict[int, tuple[str, Any]] = {}
        self._labels: collections.Counter[str] = collections.Counter()

    @property
    def weights(self) -> Iterable[Tracked]:
        return self._tracked.values()

    def meet(self, tensors: Iterable[Any]) -> None:
        """Search again if one of these is new."""
        new = [
            tensor
            for tensor in tensors
            if id(tensor) not in self._tracked and id(tensor) not in self.pieces
        ]
        if not new:
            return
        found = live_objects()
        modules = [
            candidate
            for candidate in found["Module"]
            if issubclass(type(candidate), torch.nn.Module)
        ]
        self._names.update(_names_in(modules))
        flags = (vars(module).get("gradient_checkpointing") for module in modules)
        self.has_checkpointing = any(flag is True for flag in flags)
        kinds = (kind for kind in _SOUGHT if "LR" in kind or kind == "OneCycle")
        self.schedulers = list({id(item): item for kind in kinds for item in found[kind]}.values())
        wrappers.place(found, self)
        for tensor in new:
            if id(tensor) not in self.pieces:
                self.track(tensor)

    def track(self, leaf: Any, size: int | None = None) -> Tracked:
        if id(leaf) not in self._tracked:
            weight = self._tracked[id(leaf)] = Tracked(leaf, size)
            weight.name, weight.module = self._names.get(id(leaf), (weight.name, None))
            if hasattr(leaf, "_local_tensor"):
                weight.doubt, weight.is_apart = "it is split by tensor parallelism", True
        return self._tracked[id(leaf)]

    def is_tracked(self, leaf: Any) -> bool:
        return id(leaf) in self._tracked

    def is_in_a_module(self, tensor: Any) -> bool:
        return id(tensor) in self._names

    def pieces_of(self, holder: Any) -> list[Piece]:
        if id(holder) not in self.pieces:
            weight = self.track(holder)
            self.pieces[id(holder)] = [Piece(weight, holder, 0, weight.size, 0)]
        return self.pieces[id(holder)]

    def label(self, weight: Tracked) -> str:
        """Weights of one name are numbered as they are first stepped, and so alike on all ranks."""
        if not weight.label:
            self._labels[weight.name] += 1
            count = self._labels[weight.name]
            weight.label = weight.name + (f" (model {count})" if count > 1 else "")
        return weight.label


def _names_in(modules: list[Any]) -> dict[int, tuple[str, Any]]:
    """Each parameter's name in the largest model that has it, and the module that owns it."""
    children = {id(child) for module in modules for child in _children(module)}
    models = []
    for root in (module for module in modules if id(module) not in children):
        with contextlib.suppress(AttributeError):  # its constructor has failed, or still runs
            models.append(
                [
                    (id(weight), (_WRAPPING.sub("", f"{path}.{name}".lstrip(".")), module))
                    for path, module in root.named_modules()
                    for name, weight in module._parameters.items()
                    if weight is not None
                ]
            )
    return {key: value for model in sorted(models, key=len) for key, value in reversed(model)}


def _children(module: Any) -> Iterable[Any]:
    children: Iterable[Any] = vars(module).get("_modules", {}).values()
    return children

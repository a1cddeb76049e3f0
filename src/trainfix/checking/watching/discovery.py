"""Finds the job's modules, wrappers, optimizers and schedulers among Python's live objects.

A search sees those that are older than the watch, and needs no hook in a forward pass.
"""

from __future__ import annotations

import collections
import contextlib
import gc
import re
import weakref
from typing import Any, Iterable

import torch

from trainfix.checking.watching import wrappers
from trainfix.checking.watching.registry import Registry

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


def discover(tensors: Iterable[Any], registry: Registry) -> None:
    """Search again if one of these is new."""
    new = [
        tensor
        for tensor in tensors
        if not registry.is_tracked(tensor) and id(tensor) not in registry.views
    ]
    if not new:
        return
    found = live_objects()
    modules = [module for module in found["Module"] if issubclass(type(module), torch.nn.Module)]
    models = _models_among(modules)
    registry.names.update(_names_in(models))
    registry.models = list(map(weakref.ref, models))
    flags = (vars(module).get("gradient_checkpointing") for module in modules)
    registry.has_checkpointing = any(flag is True for flag in flags)
    kinds = (kind for kind in _SOUGHT if "LR" in kind or kind == "OneCycle")
    registry.schedulers = list({id(item): item for kind in kinds for item in found[kind]}.values())
    wrappers.place(found, registry)
    for tensor in new:
        if id(tensor) not in registry.views:
            registry.track(tensor)


def _models_among(modules: list[Any]) -> list[Any]:
    """The outermost ones, the largest last."""
    children = {id(child) for module in modules for child in _children(module)}
    sized = []
    for root in (module for module in modules if id(module) not in children):
        with contextlib.suppress(AttributeError):  # its constructor has failed, or still runs
            sized.append((len(_weights_in(root)), root))
    return [root for _, root in sorted(sized, key=lambda pair: pair[0])]


def _weights_in(model: Any) -> list[tuple[str, Any, Any]]:
    return [
        (f"{path}.{name}".lstrip("."), weight, module)
        for path, module in model.named_modules()
        for name, weight in module._parameters.items()
        if weight is not None
    ]


def _names_in(models: list[Any]) -> dict[int, tuple[str, Any]]:
    """Each parameter's name in the largest model that has it, and the module that owns it."""
    return {
        id(weight): (plain_name(name), module)
        for model in models
        for name, weight, module in reversed(_weights_in(model))
    }


def key_of(module: Any) -> int:
    """The same for a module and DataParallel's replicas of it, which share its hooks."""
    return id(getattr(module, "__dict__", {}).get("_forward_hooks", module))


def plain_name(name: str) -> str:
    """Without the parts that wrappers add."""
    return _WRAPPING.sub("", name)


def _children(module: Any) -> Iterable[Any]:
    children: Iterable[Any] = vars(module).get("_modules", {}).values()
    return children

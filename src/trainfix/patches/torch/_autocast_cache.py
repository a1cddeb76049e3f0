"""Drop the casts without a history from autocast's cache, which torch can only empty as a whole."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any


class _Weights:
    """Every live tensor that autocast may cache, since the cache cannot be listed."""

    def __init__(self) -> None:
        self._modules: list[Any] = []  # weak references: torch cannot swap a tensor that has one
        self._instances: int | None = None

    def all(self) -> list[Any]:
        nn = sys.modules["torch"].nn
        modules = [reference() for reference in self._modules]
        # The search is slow, so it waits for a change. Each instance refers to its class.
        instances = sys.getrefcount(nn.Parameter)
        if instances == self._instances and all(module is not None for module in modules):
            return list(_by_id(modules).values())
        modules, leaves = _search()
        weights = _by_id(modules)
        loose = [leaf for leaf in leaves if id(leaf) not in weights]
        self._modules = list(map(weakref.ref, modules))
        self._instances = None if loose else instances  # only a search finds those again
        return [*weights.values(), *loose]


def _search() -> tuple[list[Any], list[Any]]:
    """The modules that have weights, and the leaves that can be cached."""
    torch = sys.modules["torch"]
    kinds = (torch.nn.Module, torch.Tensor)
    found = [item for item in gc.get_objects() if issubclass(type(item), kinds)]
    modules = [item for item in found if issubclass(type(item), kinds[0]) and _weights_of(item)]
    leaves = list(filter(_is_plain_leaf, found))
    for leaf in leaves:  # one that only a graph holds would otherwise be freed under us
        leaf._fix_weakref()
    return modules, leaves


def _by_id(modules: list[Any]) -> dict[int, Any]:
    return {id(weight): weight for module in modules for weight in _weights_of(module)}


def _weights_of(module: Any) -> list[Any]:
    table = vars(module).get("_parameters")
    return list(dict.values(table)) if isinstance(table, dict) else []


_weights = _Weights()


def is_cacheable(weight: Any) -> bool:
    torch = sys.modules["torch"]
    return weight is not None and weight.requires_grad and weight.dtype is torch.float32


def has_cacheable_weights(module: Any) -> bool:
    return any(map(is_cacheable, module._parameters.values()))


def clear_but_keep_histories() -> None:
    """Clear the cache. Later uses of a weight still lead to its cast with a history.

    Gradients that meet in one cast are summed in its type, so a second cast would change bits.
    Call this with autocast and its cache on.
    """
    torch = sys.modules["torch"]
    was_enabled = torch.is_grad_enabled()  # not yet, at the end of a checkpoint's first pass
    torch._C._set_grad_enabled(True)
    try:
        _clear_and_link()
    finally:
        torch._C._set_grad_enabled(was_enabled)


def _clear_and_link() -> None:
    torch = sys.modules["torch"]
    # A functional transform forbids the hooks through which a cast is reached.
    weights = _weights.all() if torch._C._autograd._saved_tensors_hooks_is_enabled() else []
    first_new_node = torch.autograd._get_sequence_nr()
    kept = []
    for weight in filter(_is_plain_leaf, weights):
        try:
            if not _may_have_a_history(weight):
                continue
            cast = _cast_of(weight)
        except RuntimeError:  # autograd refuses a cast made under `inference_mode`, for one
            continue
        is_old = cast.grad_fn is not None and cast.grad_fn._sequence_nr() < first_new_node
        if is_old and cast.shape == weight.shape:
            kept.append((weight, cast))
    torch.clear_autocast_cache()
    for weight, cast in kept:
        successor = _cast_of(weight).detach_().copy_(cast)
        successor.data = cast.data  # one copy in memory, as before


def _is_plain_leaf(item: Any) -> bool:
    """No subclass: a lazy or sharded weight may have no values to cast."""
    torch = sys.modules["torch"]
    is_plain = type(item) is torch.nn.Parameter or type(item) is torch.Tensor
    return bool(is_plain and is_cacheable(item) and item.is_leaf)


def _may_have_a_history(weight: Any) -> bool:
    torch = sys.modules["torch"]
    if hasattr(weight, "_use_count") and weight._use_count() == 1:  # no graph holds it
        return False
    return bool(weight.layout == torch.strided and weight.untyped_storage().size())


def _cast_of(weight: Any) -> Any:
    """The cache's entry, new if there was none. `prelu` takes any shape, and saves its input."""
    torch = sys.modules["torch"]
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        torch.prelu(weight, weight.new_zeros(()).requires_grad_())
    cast = saved[0]
    saved.clear()
    return cast

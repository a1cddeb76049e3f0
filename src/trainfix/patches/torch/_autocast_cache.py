"""Drop the casts without a history from autocast's cache, which torch can only empty as a whole."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any


class _Weights:
    """Those of every live module, since the cache cannot be listed."""

    def __init__(self) -> None:
        self._modules: list[Any] = []  # weak references
        self._instances = 0

    def all(self) -> list[Any]:
        nn = sys.modules["torch"].nn
        modules = [reference() for reference in self._modules]
        # The search is slow, so it waits for a change. Each instance refers to its class.
        instances = sys.getrefcount(nn.Parameter)
        if instances != self._instances or any(module is None for module in modules):
            found = (one for one in gc.get_objects() if issubclass(type(one), nn.Module))
            modules = [one for one in found if _weights_of(one)]
            self._modules, self._instances = list(map(weakref.ref, modules)), instances
        return list({id(one): one for module in modules for one in _weights_of(module)}.values())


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
    """Clear the cache. Later uses of any module's weight still lead to its cast with a history.

    Gradients that meet in one cast are summed in its type, so a second cast would change bits.
    Call this with gradients, autocast and its cache on.
    """
    torch = sys.modules["torch"]
    # A functional transform forbids the hooks through which a cast is reached.
    weights = _weights.all() if torch._C._autograd._saved_tensors_hooks_is_enabled() else []
    first_new_node = torch.autograd._get_sequence_nr()
    kept = []
    for weight in filter(_may_have_a_history, weights):
        try:
            cast = _cast_of(weight)
        except RuntimeError:  # autograd refuses a cast that was made under `inference_mode`
            continue
        is_old = cast.grad_fn is not None and cast.grad_fn._sequence_nr() < first_new_node
        if is_old and cast.shape == weight.shape:
            kept.append((weight, cast))
    torch.clear_autocast_cache()
    for weight, cast in kept:
        successor = _cast_of(weight).detach_().copy_(cast)
        successor.data = cast.data  # one copy in memory, as before


def _may_have_a_history(weight: Any) -> bool:
    torch = sys.modules["torch"]
    # A lazy or sharded weight may have no values to cast.
    if type(weight) is not torch.nn.Parameter or not is_cacheable(weight):
        return False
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

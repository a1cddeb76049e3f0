"""Drop the casts without a history from autocast's cache, which torch can only empty as a whole."""

from __future__ import annotations

import sys
from typing import Any, Iterable


def is_cacheable(weight: Any) -> bool:
    torch = sys.modules["torch"]
    return weight is not None and weight.requires_grad and weight.dtype is torch.float32


def clear_but_keep_histories(modules: Iterable[Any]) -> None:
    """Empty the cache. Later uses of these modules' weights still lead to their earlier casts.

    Gradients that meet in one cast are summed in its type, so a second cast would change bits.
    Call this with gradients, autocast and its cache on.
    """
    torch = sys.modules["torch"]
    weights = {id(weight): weight for module in modules for weight in module.parameters()}
    # A functional transform forbids the hooks through which a cast is reached.
    if not torch._C._autograd._saved_tensors_hooks_is_enabled():
        weights = {}
    first_new_node = torch.autograd._get_sequence_nr()
    kept = []
    for weight in filter(_is_plain, weights.values()):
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


def _is_plain(weight: Any) -> bool:
    """A lazy or sharded weight may have no values to cast."""
    torch = sys.modules["torch"]
    if type(weight) is not torch.nn.Parameter or weight.layout != torch.strided:
        return False
    return is_cacheable(weight) and weight.untyped_storage().size() > 0


def _cast_of(weight: Any) -> Any:
    """The cache's entry, new if there was none. `prelu` takes any shape, and saves its input."""
    torch = sys.modules["torch"]
    saved: list[Any] = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        torch.prelu(weight, weight.new_zeros(()).requires_grad_())
    cast = saved[0]
    saved.clear()
    return cast

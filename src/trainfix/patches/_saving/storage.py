"""Give tensors memory of their own, where safetensors would refuse or drop them."""

from __future__ import annotations

import collections
from typing import Any, Callable, Iterator, Mapping

from trainfix.patches._saving.call import State


def storable(
    state: Mapping[str, Any],
    is_declared_tie: Callable[[str], bool] = lambda name: False,
    takes_slices: bool = True,
    takes_strided: bool = False,
) -> State:
    """Copies on the host, for only those names that need one.

    is_declared_tie: the writer leaves that name out, and the reader ties it again.
    takes_slices: the writer copes with separate parts of one buffer.
    takes_strided: it copes with a tensor that is not contiguous.
    """
    copies: State = {}
    for names in _sharing(state, takes_slices):
        views = collections.defaultdict(list)
        for name in sorted(names, key=is_declared_tie):
            tensor = state[name]
            views[tensor.data_ptr(), tensor.shape, tensor.stride(), tensor.dtype].append(name)
        is_laid_out = takes_strided or state[names[0]].is_contiguous()
        needs_copies = len(views) > 1 or not is_laid_out
        for first, *others in views.values():
            if needs_copies:
                copies.update(dict.fromkeys([first, *others], _copy(state[first])))
            copies.update({n: _copy(state[n]) for n in others if not is_declared_tie(n)})
    return copies


def _sharing(state: Mapping[str, Any], by_overlap: bool) -> Iterator[list[str]]:
    """Names in groups: those of one buffer, or of one stretch of it."""
    buffers = collections.defaultdict(list)
    for name, tensor in state.items():
        if _has_own_memory(tensor):
            start = tensor.data_ptr() - tensor.storage_offset() * tensor.element_size()
            buffers[tensor.device, start].append(name)
    for names in buffers.values():
        groups: list[list[str]] = []
        reach = 0
        for name in sorted(names, key=lambda name: int(state[name].data_ptr())):
            if not groups or (by_overlap and state[name].data_ptr() >= reach):
                groups.append([])
            groups[-1].append(name)
            reach = max(reach, _end_of(state[name]))
        yield from groups


def _has_own_memory(tensor: Any) -> bool:
    """Sharded, quantized, offloaded and XLA's tensors have no address to compare."""
    import torch

    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.layout != torch.strided:
        return False
    return tensor.device.type not in ("meta", "xla", "lazy") and tensor.numel() > 0


def _end_of(tensor: Any) -> int:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride()))
    return int(tensor.data_ptr() + (last + 1) * tensor.element_size())


def _copy(tensor: Any) -> Any:
    return tensor.detach().to("cpu", copy=True).contiguous()

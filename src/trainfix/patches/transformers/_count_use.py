"""See whether a loss that is computed without a graph makes any use of Trainer's count."""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map

_SAYS_NO_NUMBER = (bool, torch.dtype, torch.device, torch.layout, torch.Size)


class CountUse:
    """It hands out a count that computes as the plain one does."""

    def __init__(self) -> None:
        self.is_used = False  # it met another tensor, or was read as a number

    def on(self, count: Any) -> Any:
        if type(count) is not torch.Tensor or count.dtype == torch.bool:
            return count
        watched = torch.Tensor._make_subclass(_Count, count)
        watched.plain, watched.use = count, self
        return watched

    def follows(self, count: Any) -> bool:
        return isinstance(count, _Count) and count.use is self


def _plain(value: Any) -> Any:
    return value.plain if isinstance(value, _Count) else value


def _follow(cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    tensors = [part for part in tree_leaves((args, kwargs)) if torch.is_tensor(part)]
    use = next(tensor.use for tensor in tensors if isinstance(tensor, _Count))
    result = function(*tree_map(_plain, args), **tree_map(_plain, kwargs or {}))
    is_alone = all(isinstance(tensor, _Count) for tensor in tensors)
    if is_alone and torch.is_tensor(result):  # a copy, or the same on another device
        return use.on(result)
    use.is_used |= not is_alone or not isinstance(result, _SAYS_NO_NUMBER)
    return result


class _Count(torch.Tensor):  # type: ignore[misc]
    plain: Any
    use: CountUse
    __torch_function__ = classmethod(_follow)
    # `torch.tensor` and DataParallel's scatter copy it without the first hook.
    __torch_dispatch__ = classmethod(_follow)

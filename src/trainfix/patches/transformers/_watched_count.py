"""A count of tokens that acts as the plain number does, and tells when it scales something."""

from __future__ import annotations

from typing import Any, Callable

import torch

_ON_NUMBERS = ("mul", "rmul", "truediv", "rtruediv", "floordiv", "pow", "float")
_ON_TENSORS = ("mul", "div", "pow", "reciprocal", "float", "double", "clamp", "item")


def watched(count: Any, on_use: Callable[[], None]) -> Any:
    if type(count) is torch.Tensor:
        stand_in: Any = count.as_subclass(_Tensor)
    elif type(count) is int:
        stand_in = _Number(count)
    else:
        return count
    stand_in.plain, stand_in.on_use = count, on_use
    return stand_in


def _call_plainly(cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    scales = any(word in getattr(function, "__name__", "") for word in _ON_TENSORS)

    def plain(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(plain, value))
        if not isinstance(value, (_Number, _Tensor)):
            return value
        if scales:
            value.on_use()
        return value.plain

    return function(*plain(args), **{name: plain(one) for name, one in (kwargs or {}).items()})


class _Tensor(torch.Tensor):  # type: ignore[misc]
    __torch_function__ = classmethod(_call_plainly)


class _Number(int):
    plain: int
    on_use: Callable[[], None]
    __torch_function__ = classmethod(_call_plainly)

    def __reduce__(self) -> tuple[Any, ...]:
        return int, (self.plain,)


def _telling(method: str) -> Callable[..., Any]:
    def operate(self: _Number, *others: Any) -> Any:
        self.on_use()
        return getattr(self.plain, method)(*others)

    return operate


for _name in _ON_NUMBERS:
    setattr(_Number, f"__{_name}__", _telling(f"__{_name}__"))

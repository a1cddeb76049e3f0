"""Numbers that act as the plain ones do, and tell what they and their results were used for."""

from __future__ import annotations

import contextlib
import operator
import sys
from typing import Any, Callable, Iterator

import torch

from trainfix.patches.transformers._step import origin

# After these the value goes on as a plain number, which cannot be followed.
_EXITS = ("__int__", "__float__", "__index__", "__array__", "numpy", "data_ptr")
_READS = ("item", "tolist")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow")
_FRAMEWORKS = ("", "transformers", "accelerate", "deepspeed")
_ABSENT = object()


class Watch:
    def __init__(self) -> None:
        self.nodes: list[Any] = []  # where it met a tensor that has a gradient
        self.is_lost = False  # it went where it cannot be followed
        self.was_handed_out = False
        self.is_open = True

    def on(self, value: Any) -> Any:
        self.was_handed_out = True
        watched: Any
        if not self.is_open:
            return value
        if type(value) is torch.Tensor and value.dtype != torch.bool:
            watched = value.as_subclass(_Tensor)
        elif type(value) in (int, float):
            watched = (_Int if type(value) is int else _Float)(value)
        else:
            return value
        watched.plain, watched.watch = value, self
        return watched

    def follow(self, name: str, result: Any, tensors: list[Any]) -> Any:
        """`tensors` are the operation's other operands."""
        is_tensor = torch.is_tensor(result)
        if is_tensor and result.grad_fn is not None:
            self.nodes.append(result.grad_fn)
            return result
        # A collective, a copy into a buffer, or the inside of a fused kernel.
        is_fresh = is_tensor and not any(result is tensor for tensor in tensors)
        is_hidden = tensors and not (is_fresh and torch.is_grad_enabled())
        if name in _EXITS or is_hidden or (name in _READS and isinstance(result, list)):
            self.is_lost = True
            return result
        return self.on(result) if is_tensor or name in _READS else result

    @contextlib.contextmanager
    def on_attribute(self, owner: Any, name: str) -> Iterator[None]:
        """Whenever other code than the framework's own reads it."""

        def read(instance: Any) -> Any:
            value = vars(instance).get(name, before)
            if value is _ABSENT:
                raise AttributeError(name)
            reader = origin.package_of(sys._getframe(1).f_globals.get("__name__", "?"))
            return value if instance is not owner or reader in _FRAMEWORKS else self.on(value)

        def write(instance: Any, value: Any) -> None:
            vars(instance)[name] = plain(value)

        kind = type(owner)
        before, own = getattr(kind, name, _ABSENT), vars(kind).get(name, _ABSENT)
        if name not in vars(owner) or hasattr(before, "__set__"):
            yield
            return
        setattr(kind, name, property(read, write))
        try:
            yield
        finally:
            delattr(kind, name) if own is _ABSENT else setattr(kind, name, own)


def plain(value: Any) -> Any:
    return value.plain if isinstance(value, _Watched) else value


def _call(cls: Any, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    watches: list[Watch] = []
    tensors: list[Any] = []

    def unwrap(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)([unwrap(part) for part in value])
        if isinstance(value, _Watched):
            watches.append(value.watch)
            return value.plain
        if torch.is_tensor(value):
            tensors.append(value)
        return value

    options = {name: unwrap(value) for name, value in (kwargs or {}).items()}
    result = function(*unwrap(args), **options)
    for watch in watches[1:]:  # a result carries only one
        watch.is_lost |= watch is not watches[0]
    if not watches or not watches[0].is_open:
        return result
    return watches[0].follow(getattr(function, "__name__", ""), result, tensors)


class _Watched:
    plain: Any
    watch: Watch
    __torch_function__ = classmethod(_call)

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_tensor = torch.is_tensor(self.plain)
        return (
            self.plain.__reduce_ex__(protocol) if is_tensor else (type(self.plain), (self.plain,))
        )


class _Tensor(_Watched, torch.Tensor):  # type: ignore[misc]
    pass


class _Int(_Watched, int):
    pass


class _Float(_Watched, float):
    pass


def _arithmetic(operate: Callable[..., Any], is_reflected: bool) -> Callable[..., Any]:
    def method(self: _Watched, other: Any) -> Any:
        operands = (other, self) if is_reflected else (self, other)
        if torch.is_tensor(other):
            return _call(None, operate, (), operands)
        if isinstance(other, _Watched) and other.watch is not self.watch:
            other.watch.is_lost = True
        result = operate(*map(plain, operands))
        self.watch.is_lost |= type(result) not in (int, float)
        return self.watch.on(result)

    return method


def _exit(convert: Callable[[Any], Any]) -> Callable[[_Watched], Any]:
    def method(self: _Watched) -> Any:
        self.watch.is_lost = True
        return convert(self.plain)

    return method


for _kind in (_Int, _Float):
    for _name in _ARITHMETIC:
        setattr(_kind, f"__{_name}__", _arithmetic(getattr(operator, _name), is_reflected=False))
        setattr(_kind, f"__r{_name}__", _arithmetic(getattr(operator, _name), is_reflected=True))
    for _convert in (int, float):
        setattr(_kind, f"__{_convert.__name__}__", _exit(_convert))

"""See what becomes of Trainer's count, and whether the accumulation steps are read."""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterator

import torch

from trainfix.patches.transformers._step import origin

# After these the count goes on as a plain number, which cannot be followed.
_EXITS = ("__int__", "__float__", "__index__", "__array__", "numpy", "data_ptr", "item", "tolist")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "pow")
_FRAMEWORKS = ("", "transformers", "accelerate", "deepspeed")
_ABSENT = object()


class CountWatch:
    """It hands out a count that computes as the plain one does, and follows each result."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []  # where it met a tensor that has a gradient
        self.is_lost = False  # it went where it cannot be followed
        self.is_open = self.met_the_compiler = False
        self._tensors: list[Any] = []

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        compiler = getattr(sys.modules.get("torch._dynamo"), "callback_handler", None)
        with contextlib.ExitStack() as undo:
            if compiler is not None:  # it cannot trace a watched tensor
                compiler.register_start_callback(self._give_way)
                undo.callback(compiler.start_callbacks.remove, self._give_way)
            undo.callback(self._close)
            self.is_open = True
            yield

    def _give_way(self, *_: Any) -> None:
        self.met_the_compiler = True
        self._close()

    def _close(self) -> None:
        """What the user's code has kept becomes a plain tensor."""
        self.is_open = False
        while self._tensors:
            tensor = self._tensors.pop()
            tensor.__class__ = torch.Tensor
            vars(tensor).clear()

    def on(self, value: Any) -> Any:
        watched: Any
        if self.is_open and type(value) is torch.Tensor and value.dtype != torch.bool:
            watched = value.as_subclass(_Tensor)
            self._tensors.append(watched)
        elif self.is_open and type(value) is int:
            watched = _Int(value)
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
        if name in _EXITS or (tensors and not (is_fresh and torch.is_grad_enabled())):
            self.is_lost = True
            return result
        return self.on(result) if is_tensor else result


@contextlib.contextmanager
def reads(owner: Any, name: str, on_read: Callable[[], None]) -> Iterator[None]:
    """Tell whenever other code than the framework's own reads this attribute."""

    def read(instance: Any) -> Any:
        value = vars(instance).get(name, before)
        if value is _ABSENT:
            raise AttributeError(name)
        if instance is owner and not origin.is_compiling():
            reader = sys._getframe(1).f_globals.get("__name__", "?")
            if origin.package_of(reader) not in _FRAMEWORKS:
                on_read()
        return value

    def write(instance: Any, value: Any) -> None:
        vars(instance)[name] = value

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
    watches: list[CountWatch] = []
    tensors: list[Any] = []

    def unwrap(value: Any) -> Any:
        if type(value) in (list, tuple, torch.Size):
            return type(value)([unwrap(part) for part in value])
        if isinstance(value, _Watched) and value.watch.is_open:
            watches.append(value.watch)
        elif torch.is_tensor(value):
            tensors.append(plain(value))
        return plain(value)

    options = {name: unwrap(value) for name, value in (kwargs or {}).items()}
    result = function(*unwrap(args), **options)
    name = getattr(function, "__name__", "")
    return watches[0].follow(name, result, tensors) if watches else result


class _Watched:
    plain: Any
    watch: CountWatch
    __torch_function__ = classmethod(_call)

    def __reduce_ex__(self, protocol: Any) -> Any:
        is_tensor = torch.is_tensor(self.plain)
        return self.plain.__reduce_ex__(protocol) if is_tensor else (int, (self.plain,))


class _Tensor(_Watched, torch.Tensor):  # type: ignore[misc]
    pass


class _Int(_Watched, int):
    """Some releases count in Python."""


def _exit(name: str) -> Callable[..., Any]:
    def method(self: _Int, *others: Any) -> Any:
        result = getattr(self.plain, name)(*map(plain, others))
        self.watch.is_lost |= not any(map(torch.is_tensor, others))
        return result

    return method


for _name in ("int", "float", *_ARITHMETIC, *(f"r{name}" for name in _ARITHMETIC)):
    setattr(_Int, f"__{_name}__", _exit(f"__{_name}__"))

"""Rows for a hook whose signature changed, so that an older override cannot be called."""

from __future__ import annotations

import contextlib
import functools
import inspect
import threading
import weakref
from types import FunctionType, MethodType
from typing import Any, Callable, Iterator, Mapping, MutableMapping, Sequence

from trainfix.core.gate import Gate
from trainfix.patches._changes.call import positional, signature_of
from trainfix.patches._changes.row import Row, function_in, owner_and_name, wrapped
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._changes.subclasses import Adapted, has_fix, visiting

_running = threading.local()  # `calls`: the bridged overrides that this thread is inside
_lock = threading.Lock()
_lenders: dict[tuple[type, str], tuple[int, Any]] = {}


class Override(Row):
    """A subclass's "module:Class.method" that was written for an older call.

    was: the arguments of that call, without `self`; those after a `*` were passed by keyword.
        A hook has a row for each of its older calls, and the first that fits is made.
    supply: for each argument that is gone, a function from the instance to its value.
    harmless: for each new argument, a function of the instance and the value that says whether
        the override may go without it. If it calls `super()`, the argument is given back there.
    looks_again_at: methods of the class at whose call an override that was assigned later is found.
    """

    def __init__(
        self,
        target: str,
        *,
        was: str,
        when: Gate | None = None,
        supply: Mapping[str, Callable[[Any], object]] | None = None,
        harmless: Mapping[str, Callable[[Any, Any], bool]] | None = None,
        looks_again_at: Sequence[str] = (),
        advice: str = "",
    ) -> None:
        super().__init__(target, when, advice or "Give the override the signature of its base.")
        path = target.partition(":")[2]
        by_position, _, by_keyword = (part.replace(",", " ").split() for part in was.partition("*"))
        self.by_position, self.by_keyword = by_position, by_keyword
        self.supply, self.harmless = supply or {}, harmless or {}
        self.name, self.key, self.entries = (
            path.rpartition(".")[2],
            f"def {path}({was})",
            looks_again_at,
        )
        ends = ["missing ", "got multiple values"] if self.supply else []
        ends += ["takes "] if self.harmless else []
        ends += [f"got an unexpected keyword argument '{name}'" for name in self.harmless]
        self.errors = tuple(f"{self.name}() {end}" for end in ends)

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Override], target: str) -> Iterator[None]:
        base, name = owner_and_name(target)
        with contextlib.ExitStack() as stack:
            if function_in(base, name) is not None:
                bridge = _Bridge(base, name, rows)
                stack.callback(bridge.rows.clear)
                stack.enter_context(visiting(base, bridge.adapt))
                for entry in {entry for row in rows for entry in row.entries}:
                    stack.enter_context(wrapped(base, entry, bridge.look_again, rows[0].patch))
            yield

    def fits(self, signature: inspect.Signature) -> bool:
        return _binds(signature, 1 + len(self.by_position), self.by_keyword)


class _Bridge:
    """All of one table's rows on one hook."""

    def __init__(self, base: type, name: str, rows: list[Override]) -> None:
        self.base, self.name, self.rows = base, name, list(rows)
        self.own = function_in(base, name)
        self._bindings: MutableMapping[Any, dict[object, bool]] = weakref.WeakKeyDictionary()

    def adapt(self, kind: type) -> None:
        for member in kind.__mro__[: kind.__mro__.index(self.base) + 1]:
            method = vars(member).get(self.name)
            if self._is_older(method) and not has_fix(method, self.call):
                setattr(member, self.name, Adapted(method, self.call))

    def look_again(self, original: Any, *args: Any, **kwargs: Any) -> Any:
        """For a method that was assigned to a class or an instance after it was made."""
        instance = args[0]
        self.adapt(type(instance))
        method = getattr(vars(instance).get(self.name), "__func__", None)
        if self._is_older(method) and not has_fix(method, self.call):
            vars(instance)[self.name] = MethodType(Adapted(method, self.call), instance)
        return original(*args, **kwargs)

    def call(self, __method: Any, *args: Any, **kwargs: Any) -> Any:
        method, shape = __method, (len(args), *kwargs)
        binding = self._bindings.setdefault(method, {})
        if shape not in binding:
            fits = _binds(signature_of(method), len(args), list(kwargs))
            binding[shape] = fits or not _binds(signature_of(self.own), len(args), kwargs)
        if binding[shape] or not isinstance(args[0], self.base):
            return method(*args, **kwargs)
        row = next((row for row in self.rows if row.fits(signature_of(method))), None)
        if row is None or not would_stop(TypeError):
            return method(*args, **kwargs)
        return self._as_it_was(row, method, args, kwargs)

    def _as_it_was(self, row: Override, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        instance, parameters = args[0], signature_of(self.own).parameters
        given = {**dict(zip(positional(parameters)[1:], args[1:])), **kwargs}
        old = {name: supply(instance) for name, supply in row.supply.items()}
        for name in {*row.by_position, *row.by_keyword} - old.keys():
            old[name] = given.pop(name, parameters[name].default)
        for name, value in given.items():
            if name not in row.harmless or not row.harmless[name](instance, value):
                error = f"{method.__qualname__}() got an unexpected keyword argument {name!r}"
                raise TypeError(row.refusal(error))
        row.act()
        calls = vars(_running).setdefault("calls", [])
        calls.append((instance, self.name, row, given))
        try:
            with self._taking_old_calls(type(instance)):
                values = [old.pop(name) for name in row.by_position]
                return method(instance, *values, **old)
        finally:
            calls.pop()

    @contextlib.contextmanager
    def _taking_old_calls(self, kind: type) -> Iterator[None]:
        """Only while the override runs: Lightning takes a wrapped hook for an overridden one."""
        methods = [(member, vars(member).get(self.name)) for member in kind.__mro__]
        last_old = max(
            (at for at, (_, m) in enumerate(methods) if has_fix(m, self.call)), default=-1
        )
        with contextlib.ExitStack() as stack:
            for member, method in [pair for pair in methods[last_old + 1 :] if pair[1]][:1]:
                stack.enter_context(_replaced(member, self.name, method, self._as_it_is))
            yield

    def _as_it_is(self, method: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        for instance, name, row, withheld in reversed(vars(_running).get("calls", ())):
            if args and instance is args[0] and name == self.name:
                names = [*row.by_position, *row.by_keyword]
                given = {**dict(zip(names, args[1:])), **kwargs}
                is_old = len(given) == len(args) - 1 + len(kwargs) and given.keys() <= {*names}
                if is_old and given.keys() >= {*row.by_position}:
                    kept = {key: value for key, value in given.items() if key not in row.supply}
                    return method(instance, **withheld, **kept)
                break
        return method(*args, **kwargs)

    def _is_older(self, method: Any) -> bool:
        if not isinstance(method, (FunctionType, Adapted)) or method is self.own:
            return False
        signature, current = signature_of(method), signature_of(self.own).parameters
        gained = {name for row in self.rows for name in row.harmless if name in current}
        takes_all = _binds(signature, len(positional(current)), ())
        takes_all = takes_all and _binds(signature, 0, gained, is_whole=False)
        return not takes_all and any(row.fits(signature) for row in self.rows)


def _binds(signature: inspect.Signature, count: int, names: Any, is_whole: bool = True) -> bool:
    bind = signature.bind if is_whole else signature.bind_partial
    try:
        bind(*[None] * count, **dict.fromkeys(names))
    except TypeError:
        return False
    return True


@contextlib.contextmanager
def _replaced(kind: type, name: str, method: Any, fix: Any) -> Iterator[None]:
    """Counted, as threads and nested calls overlap."""
    with _lock:
        users, method = _lenders.get((kind, name), (0, method))
        _lenders[kind, name] = users + 1, method
        if not users:
            setattr(kind, name, functools.wraps(method)(lambda *a, **k: fix(method, a, k)))
    try:
        yield
    finally:
        with _lock:
            users = _lenders.pop((kind, name))[0] - 1
            if users:
                _lenders[kind, name] = users, method
            else:
                setattr(kind, name, method)

"""Rows for an argument that a function no longer takes, does not take yet, or now requires."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
from inspect import Parameter
from typing import Any, Callable, Collection, Iterator, Sequence

from trainfix.core.gate import Gate
from trainfix.patches._changes.call import Call, Refused, is_among
from trainfix.patches._changes.row import Row, function_in, owner_and_name, wrapped
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._changes.subclasses import Adapted, family_of, has_fix

# The rows that are installed on a dataclass's constructor, for the parsers that fill one.
of_dataclasses: list[tuple[type, list[Keyword]]] = []


def ANY(value: object) -> bool:
    return True


class Keyword(Row):
    """`function(name=...)`, for each "module:function" or "module:Class.method" in `of`.

    A dataclass's rows also serve its subclasses. A value is tried in this order:

    harmless: the values that change nothing, or a test for them. They are left out.
    to: the argument's name on this release.
    convert: called with the `Call` and the value, to set other arguments or to `refuse`.
    Any other value is refused with the advice.

    position: where it stood, not counting `self`. It is taken from there if a call has too many.
    keep: a constructor also leaves the value on the instance, where such a program reads it.
    flag: its type on a command line, where the library parses one.
    refused, raises, errors: for a value that fails although the signature takes the name, or
        passes it on. `refused(call, value)` says whether it would, and the others say how.
    """

    def __init__(
        self,
        name: str,
        *,
        of: str | Sequence[str],
        when: Gate | None = None,
        harmless: Collection[object] | Callable[[Any], bool] = (),
        to: str | None = None,
        convert: Callable[[Call, Any], object] | None = None,
        position: int | None = None,
        keep: bool = False,
        flag: type = str,
        refused: Callable[[Call, Any], bool] | None = None,
        raises: type[Exception] = TypeError,
        errors: Sequence[str] = (),
        advice: str = "",
    ) -> None:
        plain = f"Write `{to}` for `{name}`." if to else f"Leave `{name}` out."
        super().__init__(of, when, advice or (plain if to or harmless is ANY else ""))
        self.name, self.harmless, self.to, self.convert = name, harmless, to, convert
        self.position, self.keep, self.flag = position, keep, flag
        self.refused, self.raises = refused, raises
        self.errors = tuple(errors) or (f"got an unexpected keyword argument '{name}'",)
        self.key, self.cures = f"{self.callees[0]}({name}=)", bool(harmless or to or convert)
        if position is not None:
            functions = {target.rpartition(".")[2].rpartition(":")[2] for target in self.targets}
            self.errors += tuple(f"{function}() takes " for function in sorted(functions))

    @property
    def callees(self) -> list[str]:
        paths = (target.partition(":")[2] for target in self.targets)
        return [path.replace(".__init__", "") for path in paths]

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Keyword], target: str) -> Iterator[None]:
        owner, name = owner_and_name(target)
        function = function_in(owner, name)
        with contextlib.ExitStack() as stack:
            if function is not None:
                adapter = _Adapter(rows, is_method=_is_method(owner, name))
                stack.callback(adapter.stop)
                fix = functools.partial(adapter.call, function)
                stack.enter_context(wrapped(owner, name, fix, rows[0].patch))
                if name == "__init__" and dataclasses.is_dataclass(owner):
                    stack.enter_context(_in_subclasses(owner, adapter))
            yield

    def fails(self, call: Call) -> bool:
        if self.refused:
            return call.has(self.name) and self.refused(call, call.get(self.name))
        return self.name in call.kwargs and not call.takes(self.name)

    def rewrite(self, call: Call) -> None:
        value, harmless = call.get(self.name), self.harmless
        call.drop(self.name)
        if self.keep:
            vars(call.owner).setdefault(self.name, value)
        if harmless(value) if callable(harmless) else is_among(value, harmless):
            return
        if self.to:
            call.give(self.to, value)
        elif self.convert:
            self.convert(call, value)
        else:
            call.refuse()


class Required(Keyword):
    """An argument that the function now requires, and an older call does not give.

    supply: called with the `Call`, for the value that gives the older result.
    is_inserted: it stands before others that older calls give by position.
    """

    def __init__(
        self,
        name: str,
        *,
        of: str | Sequence[str],
        when: Gate | None = None,
        supply: Callable[[Call], object],
        is_inserted: bool = False,
        advice: str = "",
    ) -> None:
        errors = ["required positional argument" + ("" if is_inserted else f": '{name}'")]
        super().__init__(name, of=of, when=when, errors=errors, advice=advice or f"Give `{name}`.")
        self.supply, self.is_inserted = supply, is_inserted
        self.key, self.cures = f"{self.callees[0]}() without {name}", True

    def fails(self, call: Call) -> bool:
        needed = [name for name in call.slots if call.parameters[name].default is Parameter.empty]
        lacking = [name for name in needed if not call.has(name)]
        is_shifted = self.is_inserted and self.name in needed and self.name not in call.kwargs
        return self.name in lacking or (is_shifted and bool(lacking))

    def rewrite(self, call: Call) -> None:
        value = self.supply(call)
        if call.has(self.name):
            call.args.insert(call.slots.index(self.name), value)
        else:
            call.kwargs[self.name] = value


class _Adapter:
    """All of one table's rows on one function."""

    def __init__(self, rows: list[Keyword], is_method: bool) -> None:
        self.rows, self.offset = list(rows), int(is_method)
        self.names = {row.name for row in rows}
        # Calls that are shorter, and give none of the names, need no look.
        places = [row.position + self.offset for row in rows if row.position is not None]
        always = any(isinstance(row, Required) or row.refused for row in rows)
        self.longest = -1 if always else min(places, default=10**6)

    def stop(self) -> None:
        self.rows = []

    def call(self, __function: Any, __original: Any, *args: Any, **kwargs: Any) -> Any:
        function, original = __function, __original  # plain names would clash with keywords
        if len(args) <= self.longest and self.names.isdisjoint(kwargs):
            return original(*args, **kwargs)
        call = Call(function, args, kwargs)
        self._name_the_surplus(call)
        failing = [row for row in self.rows if row.fails(call)]
        if not failing or not would_stop(failing[0].raises, callers=failing[0].callers):
            return original(*args, **kwargs)
        for row in self.rows:  # in the table's order; one row may leave work for a later one
            if row.fails(call):
                _rewrite(row, call)
        result = original(*call.args, **call.kwargs)
        for step in call.afterwards:
            result = step(result)
        return result

    def of_subclass(self, __method: Any, *args: Any, **kwargs: Any) -> Any:
        return self.call(__method, __method, *args, **kwargs)

    def _name_the_surplus(self, call: Call) -> None:
        if call.has_too_many:
            placed = {
                row.position + self.offset: row for row in self.rows if row.position is not None
            }
            for place, row in sorted(placed.items(), reverse=True):
                if place < len(call.args) and not call.has(row.name):
                    call.kwargs[row.name] = call.args.pop(place)


def _rewrite(row: Keyword, call: Call) -> None:
    try:
        row.rewrite(call)
    except Refused as refusal:
        error = f"{call.function.__qualname__}() {row.errors[0]}"
        raise row.raises(row.refusal(error, str(refusal))) from None
    row.act()


def _is_method(owner: Any, name: str) -> bool:
    is_static = isinstance(inspect.getattr_static(owner, name), staticmethod)
    return isinstance(owner, type) and not is_static


@contextlib.contextmanager
def _in_subclasses(base: Any, adapter: _Adapter) -> Iterator[None]:
    """`@dataclass` writes each subclass a constructor that never calls its base's."""

    def adapt(kind: Any) -> Any:
        own = vars(kind).get("__init__") if "__dataclass_fields__" in vars(kind) else None
        if own and issubclass(kind, base) and not has_fix(own, adapter.of_subclass):
            kind.__init__ = Adapted(own, adapter.of_subclass)
        return kind

    def process(original: Any, *args: Any, **kwargs: Any) -> Any:
        return adapt(original(*args, **kwargs))

    for member in family_of(base)[1:]:
        adapt(member)
    entry = (base, adapter.rows)
    of_dataclasses.append(entry)
    try:
        with wrapped(dataclasses, "_process_class", process, adapter.rows[0].patch):
            yield
    finally:
        of_dataclasses.remove(entry)

"""What one frame's `try` and `with` statements would do with an error, read from their source."""

from __future__ import annotations

import ast
import builtins
import enum
import functools
import inspect
import linecache
from types import FrameType
from typing import Any, Iterable, Iterator, Optional, Type

Error = Optional[Type[BaseException]]  # None stands for one that is not known

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_READS_THE_ERROR = {"print_exc", "format_exc", "exc_info", "exception"}
_EXITS = {"exit", "_exit", "quit", "SystemExit"}


class Fate(enum.Enum):
    PASSED_ON = enum.auto()
    CAUGHT = enum.auto()  # the program has another way to go
    REPORTED = enum.auto()  # it tells of any failure, and gives the work up


def fate_in(frame: FrameType, error: Error, has_try: bool) -> tuple[Fate, Error]:
    """Also the error that goes on, which a handler may have replaced."""
    lines = linecache.getlines(frame.f_code.co_filename, frame.f_globals)
    around = _statements_around(tuple(lines), frame.f_lineno)
    if not lines or (has_try and not any(hasattr(node, "handlers") for node, _ in around)):
        is_guarded = has_try or "suppress" in frame.f_code.co_names  # with no source, assume so
        return Fate.CAUGHT if is_guarded else Fate.PASSED_ON, error
    for node, block in around:
        fate = Fate.PASSED_ON
        if block == "body" and hasattr(node, "handlers"):
            fate, error = _fate_in_try(node, error, frame)
        elif isinstance(node, (ast.With, ast.AsyncWith)) and _with_catches(node, error, frame):
            fate = Fate.CAUGHT
        if fate is not Fate.PASSED_ON:
            return fate, error
    return Fate.PASSED_ON, error


def _fate_in_try(statement: Any, error: Error, frame: FrameType) -> tuple[Fate, Error]:
    for handler in statement.handlers:
        kinds = _classes(handler.type, frame) if handler.type else [BaseException]
        if any(kind is None or error is None or issubclass(error, kind) for kind in kinds):
            last = handler.body[-1]
            if _always_raises(handler.body):
                is_new = isinstance(last, ast.Raise) and isinstance(last.exc, ast.Call)
                return Fate.PASSED_ON, _classes(last.exc.func, frame)[0] if is_new else error
            if {Exception, BaseException}.isdisjoint(kinds) or _has_a_fallback(statement, handler):
                return Fate.CAUGHT, error
            may_raise = any(map(_is_raise, _walk(handler.body)))
            return Fate.PASSED_ON if may_raise else Fate.REPORTED, error
    return Fate.PASSED_ON, error


def _always_raises(block: list[Any]) -> bool:
    if any(isinstance(node, (ast.Return, ast.Continue, ast.Break)) for node in _walk(block)):
        return False
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_raises(last.body) and _always_raises(last.orelse)
    return _is_raise(last)


def _is_raise(node: Any) -> bool:
    return isinstance(node, ast.Raise) and _EXITS.isdisjoint(_words([node]))


def _has_a_fallback(statement: Any, handler: ast.ExceptHandler) -> bool:
    """For a handler of every exception: is it a second way, rather than a report of failure?"""
    if not any(isinstance(node, ast.Call) for node in _walk(statement.body)):
        return True  # it only tries an import or a name
    about_the_error = {handler.name, *_READS_THE_ERROR}
    if _words(handler.body).isdisjoint(about_the_error | _EXITS):
        return True
    wanted = _bound(statement.body)
    return any(
        about_the_error.isdisjoint(_words([node])) and not wanted.isdisjoint(_bound([node]))
        for node in _walk(handler.body)
        if isinstance(node, (ast.Assign, ast.AnnAssign, ast.Return, *_IMPORTS))
    )


def _with_catches(statement: Any, error: Error, frame: FrameType) -> bool:
    """As `suppress(ImportError)` and `raises(TypeError)` do, and what guards only imports."""
    calls = [item.context_expr for item in statement.items]
    given = (argument for call in calls for argument in getattr(call, "args", ()))
    kinds = [kind for argument in given for kind in _classes(argument, frame) if kind]
    only_imports = all(isinstance(node, _IMPORTS) for node in statement.body)
    return only_imports or any(error is None or issubclass(error, kind) for kind in kinds)


def _classes(node: ast.AST, frame: FrameType) -> list[Error]:
    """The exceptions that an expression names. None for each part that is not known to be one."""
    if isinstance(node, ast.Tuple) and node.elts:
        return [kind for part in node.elts for kind in _classes(part, frame)]
    value = _value(node, frame)
    return [
        kind if isinstance(kind, type) and issubclass(kind, BaseException) else None
        for kind in (value if isinstance(value, tuple) and value else [value])
    ]


def _value(node: ast.AST, frame: FrameType) -> Any:
    """Runs none of the program's code. `f_locals` is not read, as it would keep tensors alive."""
    if isinstance(node, ast.Attribute):
        return inspect.getattr_static(_value(node.value, frame), node.attr, None)
    code = frame.f_code
    if not isinstance(node, ast.Name) or node.id in (*code.co_varnames, *code.co_freevars):
        return None
    return frame.f_globals.get(node.id, getattr(builtins, node.id, None))


def _walk(nodes: Iterable[ast.AST]) -> Iterator[Any]:
    return (inner for node in nodes for inner in ast.walk(node))


def _words(nodes: Iterable[ast.AST]) -> set[str]:
    fields = ("id", "attr", "arg")
    return {getattr(node, field, None) or "" for node in _walk(nodes) for field in fields}


def _bound(nodes: Iterable[ast.AST]) -> set[str]:
    """The results that statements give: each variable or attribute that they set, or a value."""
    bound = set()
    for node in _walk(nodes):
        if isinstance(node, ast.alias):
            bound.add(node.asname or node.name)
        elif isinstance(node, ast.Return) and node.value:
            bound.add("return")
        elif isinstance(getattr(node, "ctx", None), ast.Store):
            bound.add(getattr(node, "id", None) or ast.dump(node))
    return bound


@functools.lru_cache(maxsize=256)
def _statements_around(lines: tuple[str, ...], line: int) -> list[tuple[Any, str]]:
    """Within its function and innermost first, each with its block that holds the line."""
    node = _parsed(lines)
    around: list[tuple[Any, str]] = []
    while True:
        started = [
            (block, child)
            for block in _BLOCKS
            for child in getattr(node, block, ())
            if _first_line(child) <= line
        ]
        if not started:
            return around[::-1]
        block, child = started[-1]
        around = [] if isinstance(node, _SCOPES) else [*around, (node, block)]
        node = child


@functools.lru_cache(maxsize=8)
def _parsed(lines: tuple[str, ...]) -> Any:
    try:
        return ast.parse("".join(lines))
    except (SyntaxError, ValueError):  # the file has changed since it was imported
        return None


def _first_line(node: Any) -> int:
    first, *_ = getattr(node, "decorator_list", None) or [getattr(node, "pattern", node)]
    return int(first.lineno)

"""What one frame's `try` and `with` statements would do with an error, read from their source."""

from __future__ import annotations

import ast
import builtins
import dis
import enum
import functools
import inspect
import linecache
import warnings
from types import FrameType, FunctionType, SimpleNamespace
from typing import Any, Iterable, Iterator, Optional, Type

Error = Optional[Type[BaseException]]  # None stands for one that is not known

_BLOCKS = ("body", "handlers", "orelse", "finalbody", "cases")
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_IMPORTS = (ast.Import, ast.ImportFrom)
_GIVING = (ast.Assign, ast.AnnAssign, ast.Return, ast.Expr, *_IMPORTS)
_READS_THE_ERROR = {"print_exc", "format_exc", "exc_info", "exception"}
_EXITS = {"exit", "_exit", "quit", "SystemExit"}
_TELLS = {"print", "stderr", "stdout", "debug", "info", "warn", "warning", "error", "critical"}
_TIDIES = {"close", "finish", "cleanup", "collect", "empty_cache", "destroy_process_group"}
_LOOPS = (ast.For, ast.AsyncFor, ast.While)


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
    for depth, (node, block) in enumerate(around, 1):
        fate = Fate.PASSED_ON
        if block == "body" and hasattr(node, "handlers"):
            fate, error = _fate_in_try(node, around[depth:], error, frame)
        elif isinstance(node, (ast.With, ast.AsyncWith)) and _with_catches(node, error, frame):
            fate = Fate.CAUGHT
        if fate is not Fate.PASSED_ON:
            return fate, error
    return Fate.PASSED_ON, error


def _fate_in_try(
    statement: Any, around: list[tuple[Any, str]], error: Error, frame: FrameType
) -> tuple[Fate, Error]:
    for handler in statement.handlers:
        kinds = _classes(handler.type, frame) if handler.type else [BaseException]
        if any(kind is None or error is None or issubclass(error, kind) for kind in kinds):
            last = handler.body[-1]
            if _always_raises(handler.body):
                is_new = isinstance(last, ast.Raise) and isinstance(last.exc, ast.Call)
                return Fate.PASSED_ON, _classes(last.exc.func, frame)[0] if is_new else error
            if {Exception, BaseException}.isdisjoint(kinds) or _has_a_fallback(statement, handler):
                return Fate.CAUGHT, error
            if any(map(_is_raise, _walk(handler.body))):
                return Fate.PASSED_ON, error
            return Fate.CAUGHT if _works_on(statement, handler, around) else Fate.REPORTED, error
    return Fate.PASSED_ON, error


def _always_raises(block: list[Any]) -> bool:
    if _may_leave(block):
        return False
    last = block[-1] if block else None
    if isinstance(last, ast.If):
        return _always_raises(last.body) and _always_raises(last.orelse)
    return _is_raise(last)


def _may_leave(nodes: Iterable[Any], jumps: Any = (ast.Return, ast.Continue, ast.Break)) -> bool:
    """A jump within a loop or a function of their own does not leave these statements."""
    return any(
        isinstance(node, jumps)
        or _may_leave(ast.iter_child_nodes(node), ast.Return if isinstance(node, _LOOPS) else jumps)
        for node in nodes
        if not isinstance(node, _SCOPES)
    )


def _is_raise(node: Any) -> bool:
    return isinstance(node, ast.Raise) and _EXITS.isdisjoint(_words([node]))


def _has_a_fallback(statement: Any, handler: ast.ExceptHandler) -> bool:
    """For a handler of every exception: is it a second way, rather than a report of failure?"""
    if not any(isinstance(node, ast.Call) for node in _walk(statement.body)):
        return True  # it only tries an import or a name
    about_the_error = {handler.name, *_READS_THE_ERROR}
    if _words(handler.body).isdisjoint(about_the_error | _EXITS):
        return True
    wanted = (_bound if _ends_in_exit(handler) else _results)(statement.body)
    return any(
        about_the_error.isdisjoint(_words([node])) and not wanted.isdisjoint(_results([node]))
        for node in _walk(handler.body)
        if isinstance(node, _GIVING)
    )


def _works_on(statement: Any, handler: ast.ExceptHandler, around: list[tuple[Any, str]]) -> bool:
    """After a handler has told of the error: is the work done by other means, there or later?"""
    if _ends_in_exit(handler):
        return False
    reporting = {handler.name, *_READS_THE_ERROR, *_TELLS, *_TIDIES}
    calls = (node for node in _walk(handler.body) if _is_a_plain_call(node))
    if any(reporting.isdisjoint(_words([call])) for call in calls):
        return True
    stops_at_success = _may_leave([*statement.body, *statement.orelse], (ast.Return, ast.Break))
    if stops_at_success and any(isinstance(node, _LOOPS) for node, _ in around):
        return True
    later = [
        node
        for outer, block in around
        for node in getattr(outer, block)
        if _first_line(node) > statement.lineno and not isinstance(node, _SCOPES)
    ]
    wanted = _bound(statement.body)
    return not isinstance(handler.body[-1], ast.Return) and any(
        not wanted.isdisjoint(_bound([node]))
        and any(isinstance(part, (ast.Call, *_IMPORTS)) for part in ast.walk(node))
        for node in _walk(later)
        if isinstance(node, _GIVING)
    )


def _ends_in_exit(handler: ast.ExceptHandler) -> bool:
    last = handler.body[-1]
    return isinstance(last, (ast.Expr, ast.Raise)) and not _EXITS.isdisjoint(_words([last]))


def _is_a_plain_call(node: Any) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)


def _results(nodes: list[Any]) -> set[str]:
    """What statements bind, and the functions that they call for the effect."""
    calls = [node.value.func for node in _walk(nodes) if _is_a_plain_call(node)]
    quiet = _TELLS | _TIDIES
    return _bound(nodes) | {ast.dump(call) for call in calls if quiet.isdisjoint(_words([call]))}


def _with_catches(statement: Any, error: Error, frame: FrameType) -> bool:
    """As `suppress(ImportError)` and `raises(TypeError)` do, and what guards only imports."""
    calls = [item.context_expr for item in statement.items]
    given = (argument for call in calls for argument in getattr(call, "args", ()))
    kinds = [kind for argument in given for kind in _classes(argument, frame) if kind]
    managers = [_value(getattr(call, "func", call), frame) for call in calls]
    only_imports = all(isinstance(node, _IMPORTS) for node in statement.body)
    return (
        (only_imports and any(found is not warnings.catch_warnings for found in managers))
        or any(error is None or issubclass(error, kind) for kind in kinds)
        or any(_generator_catches(found, error) for found in managers)
    )


def _generator_catches(manager: Any, error: Error) -> bool:
    """For a `@contextmanager`: the handlers around its `yield`."""
    function = vars(manager).get("__wrapped__") if type(manager) is FunctionType else None
    if type(function) is not FunctionType or not inspect.isgeneratorfunction(function):
        return False
    code, names = function.__code__, function.__globals__
    tree = _parsed(tuple(linecache.getlines(code.co_filename, names)))
    own = {line for _, line in dis.findlinestarts(code)}
    places: list[Any] = [
        SimpleNamespace(f_code=code, f_globals=names, f_lineno=line)
        for line in own.intersection(_yields(tree))
    ]
    return any(fate_in(place, error, has_try=False)[0] is Fate.CAUGHT for place in places)


@functools.lru_cache(maxsize=8)
def _yields(tree: Any) -> list[int]:
    return [node.lineno for node in _walk([tree] if tree else []) if isinstance(node, ast.Yield)]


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
        around = [*([] if isinstance(node, _SCOPES) else around), (node, block)]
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

"""Read the literal lists of a setup.py. It is never executed."""

from __future__ import annotations

import ast
import collections
import os
import warnings
from typing import Iterator

from trainfix.audit import mentions
from trainfix.audit.pin import Gap, Include, Item, Pin, in_group
from trainfix.audit.readers import requirements_txt
from trainfix.inputs import InputError

_KEYWORDS = ("install_requires", "extras_require", "tests_require")
_COMPUTED = "setup.py computes it, and is never run: audit the list or the file that it comes from"
_READ_ONLY_METHODS = ("copy", "get", "items", "keys", "values")


def read(text: str, file: str) -> Iterator[Item]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text)
    except (SyntaxError, ValueError, MemoryError) as error:
        raise InputError(f"{file} is not valid Python: {error}") from None
    calls = [node for node in ast.walk(tree) if _name_called(node) == "setup"]
    if not calls:
        raise InputError(f"{file} is a Python script with no call of setup()")
    items = [
        item
        for call in calls
        for keyword in getattr(call, "keywords", ())
        if keyword.arg is None or keyword.arg in _KEYWORDS
        for item in _Literals(tree, file, keyword.arg or "").items(keyword.value)
    ]
    if any(isinstance(item, Gap) for item in items):  # it may compute them from any list here
        followed = {item.package for item in items if isinstance(item, Pin)}
        items += [pin for pin in mentions.pins_in(text, file) if pin.package not in followed]
    yield from mentions.added_to(items, text, file)
    folder, name = os.path.split(file)
    if name == "setup.py" and os.path.isfile(os.path.join(folder, "setup.cfg")):
        yield Include("setup.cfg", False, file)  # setup() reads it too


def _name_called(node: ast.AST) -> str:
    function = node.func if isinstance(node, ast.Call) else None
    return str(getattr(function, "id", None) or getattr(function, "attr", ""))


def _string(node: ast.AST | None) -> str | None:
    fields = vars(node) if isinstance(node, ast.AST) else {}
    value = fields.get("value", fields.get("s"))  # `s` before Python 3.8
    return value if isinstance(value, str) else None


class _Literals:
    """The requirements in one argument of setup(). `keyword` is "" for a `**` argument."""

    def __init__(self, tree: ast.AST, file: str, keyword: str) -> None:
        self._tree, self._file, self._keyword = tree, file, keyword
        self._followed: set[str] = set()
        self._values = _values_by_name(tree)

    def items(self, node: ast.AST) -> Iterator[Item]:
        where, text = f"{self._file}:{getattr(node, 'lineno', 1)}", _string(node)
        entries = _entries(node)
        if text is not None and self._keyword:
            for line in filter(None, map(requirements_txt.without_comment, text.split("\n"))):
                yield from requirements_txt.read_line(line, where)
        elif entries is not None:
            for key, value in entries:
                if self._keyword or key is None:
                    yield from in_group(self.items(value), key or "")
                elif key in _KEYWORDS:
                    yield from _Literals(self._tree, self._file, key).items(value)
        elif isinstance(node, (ast.List, ast.Tuple, ast.Set)):
            yield from (item for element in node.elts for item in self.items(element))
        elif isinstance(node, ast.BinOp) and _joins_lists(node):
            yield from (*self.items(node.left), *self.items(node.right))
        elif isinstance(node, ast.IfExp):
            yield from in_group(self.items(node.body), f"{where} if")
            yield from in_group(self.items(node.orelse), f"{where} else")
        elif isinstance(node, (ast.Starred, ast.Subscript)):
            yield from self.items(node.value)
        elif isinstance(node, ast.Name) and node.id in self._values:
            yield from self._named(node.id)
        else:
            yield Gap(self._keyword or "**", where, _COMPUTED)

    def _named(self, name: str) -> Iterator[Item]:
        if name not in self._followed:
            self._followed.add(name)
            first, *later = self._values[name]
            yield from in_group(self.items(first), name if later else "")
            for number, value in enumerate(later):  # any of them may be in a branch
                yield from in_group(self.items(value), f"{name} {number}")


def _joins_lists(node: ast.BinOp) -> bool:
    strings = [side for side in (node.left, node.right) if _string(side) is not None]
    return isinstance(node.op, ast.Add) and not strings


def _entries(node: ast.AST) -> list[tuple[str | None, ast.AST]] | None:
    if isinstance(node, ast.Dict):
        return [(_string(key), value) for key, value in zip(node.keys, node.values)]
    if isinstance(node, ast.Call) and _name_called(node) == "dict" and not node.args:
        return [(keyword.arg, keyword.value) for keyword in node.keywords]
    return None


def _values_by_name(tree: ast.AST) -> dict[str, list[ast.AST]]:
    """All that is assigned or added to each variable, anywhere."""
    values: dict[str, list[ast.AST]] = collections.defaultdict(list)
    for node in ast.walk(tree):
        if isinstance(node, (ast.Assign, ast.AugAssign, ast.AnnAssign)) and node.value:
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                value: ast.expr = node.value
                if isinstance(target, ast.Subscript):
                    key = _string(target.slice) or _string(getattr(target.slice, "value", None))
                    value = ast.Dict([ast.Constant(key)], [value])
                    target = target.value
                values[_variable(target)].append(value)
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
            name, method = _variable(node.func.value), node.func.attr
            if method in ("append", "extend", "update", "add") and node.args:
                values[name] += node.args
            elif method not in _READ_ONLY_METHODS:
                values[name].append(node)
    # A name that is imported, or is an argument, starts with a value that is not here.
    for node in ast.walk(tree):
        if isinstance(node, (ast.arg, ast.alias)):
            name = node.arg if isinstance(node, ast.arg) else node.asname or node.name
            values[name].append(node)
    return values


def _variable(node: ast.AST) -> str:
    return _variable(node.value) if isinstance(node, ast.Subscript) else getattr(node, "id", "")

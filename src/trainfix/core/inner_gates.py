"""Find the gates inside a patch: its hooks' `when=`, and those that its fixes ask as they run."""

from __future__ import annotations

import functools
import inspect
from types import CodeType
from typing import Any, Iterator

from trainfix.core.declaration import Patch
from trainfix.core.gate import Gate


def inner_gates(patch: Patch) -> list[Gate]:
    """Follows the names that the fixes use, through the code of the fixes' own package."""
    gates = [hook.when for hook in patch.hooks if hook.when is not None]
    queue: list[Any] = [part for hook in patch.hooks for part in vars(hook).values()]
    homes = {_home(inspect.unwrap(part)) for part in queue if inspect.isfunction(part)}
    seen = {id(gate): gate for gate in gates}  # holds each, so that no id is used twice
    while queue:
        value = queue.pop()
        if id(value) in seen:
            continue
        seen[id(value)] = value
        if isinstance(value, Gate):
            gates.append(value)
        elif isinstance(value, functools.partial):
            queue += [value.func, *value.args, *value.keywords.values()]
        elif isinstance(value, (dict, list, tuple)):
            queue += value.values() if isinstance(value, dict) else value
        elif inspect.isfunction(value) and _home(value) in homes:
            queue += _used_by(inspect.unwrap(value), homes)
        elif inspect.isclass(value) and _home(value) in homes:
            queue += vars(value).values()
    return gates


def _home(value: Any) -> str:
    """The top-level package of a module, a class or a function."""
    return str(value.__name__ if inspect.ismodule(value) else value.__module__).partition(".")[0]


def _used_by(function: Any, homes: set[str]) -> Iterator[Any]:
    names = _names(function.__code__)
    for value in (function.__globals__[name] for name in names if name in function.__globals__):
        yield value
        if inspect.ismodule(value) and _home(value) in homes:
            yield from (vars(value)[name] for name in names if name in vars(value))
    for cell in function.__closure__ or ():
        try:
            yield cell.cell_contents
        except ValueError:  # a variable that was never set
            continue


@functools.lru_cache(maxsize=None)  # patches share most of their code
def _names(code: CodeType) -> frozenset[str]:
    inner = (_names(constant) for constant in code.co_consts if isinstance(constant, CodeType))
    return frozenset(code.co_names).union(*inner)

"""The row that lets `HfArgumentParser` hand old flags and keys to the dataclasses' own rows."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import sys
from typing import Any, Callable, Iterator

from trainfix.patches._changes.call import Call
from trainfix.patches._changes.keywords import Keyword, of_dataclasses
from trainfix.patches._changes.row import Row, function_in, owner_and_name, wrapped
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._overrides import override_attributes


class Flags(Row):
    """`--name` on a command line, or `name` in a JSON or YAML file, for any `Keyword` row."""

    key = "HfArgumentParser"
    errors = (
        "Some specified arguments are not used by the HfArgumentParser",
        "Some keys are not used by the HfArgumentParser",
    )

    def __init__(self, parser: str) -> None:
        super().__init__(f"{parser}.", None, "Write the option as this release names it.")

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Flags], target: str) -> Iterator[None]:
        (row,), parser = rows, owner_and_name(target)[0]
        with contextlib.ExitStack() as stack:
            for name, take in (("parse_args_into_dataclasses", _flags), ("parse_dict", _keys)):
                fix = functools.partial(row._parse, function_in(parser, name), take)
                stack.enter_context(wrapped(parser, name, fix, row.patch))
            yield

    def _parse(
        self, function: Any, take: Callable[..., Any], original: Any, *args: Any, **kwargs: Any
    ) -> Any:
        call = Call(function, args, kwargs)
        parser = call.owner
        lenient = call.parameters.keys() & {"return_remaining_strings", "allow_extra_keys"}
        is_strict = lenient and not any(map(call.get, lenient))  # the oldest ignore extra keys
        rows = _unknown_rows(parser.dataclass_types) if is_strict else {}
        values = take(call, {name: row for name, (row, _) in rows.items()}) if rows else {}
        if not values or not would_stop(ValueError):
            return original(*args, **kwargs)
        self.act()
        kinds = [
            _given(kind, {name: value for name, value in values.items() if kind in rows[name][1]})
            for kind in parser.dataclass_types
        ]
        with override_attributes(parser, dataclass_types=kinds):
            return original(*call.args, **call.kwargs)


def _unknown_rows(kinds: list[Any]) -> dict[str, tuple[Keyword, list[type]]]:
    """By name, with the dataclasses that each serves. A field of any of them is not unknown."""
    known = {field.name for kind in kinds for field in dataclasses.fields(kind)}
    found: dict[str, tuple[Keyword, list[type]]] = {}
    for base, rows in of_dataclasses:
        served = [kind for kind in kinds if isinstance(kind, type) and issubclass(kind, base)]
        found.update({row.name: (row, served) for row in rows if served and row.name not in known})
    return found


def _given(kind: Any, values: dict[str, Any]) -> Any:
    """What the parser takes for the dataclass, and which also passes it these values."""
    given: Any = functools.partial(kind, **values)
    given.__dataclass_fields__ = kind.__dataclass_fields__
    return given if values else kind


def _keys(call: Call, rows: dict[str, Keyword]) -> dict[str, Any]:
    given = dict(call.get("args"))
    call.set("args", given)
    return {name: given.pop(name) for name in rows if name in given}


def _flags(call: Call, rows: dict[str, Keyword]) -> dict[str, Any]:
    import argparse

    words = sys.argv[1:] if call.get("args") is None else list(call.get("args"))
    flags = (word.partition("=")[0] for word in words)
    typed = {flag for flag in flags if not _is_taken(flag, call.owner)}
    truth = sys.modules["transformers.hf_argparser"].string_to_bool
    old = argparse.ArgumentParser(
        call.owner.prog, add_help=False, allow_abbrev=False, argument_default=argparse.SUPPRESS
    )
    for name, row in rows.items():
        as_bool: dict[str, Any] = {"type": truth, "nargs": "?", "const": True}
        for flag in typed & _spellings(name):
            old.add_argument(flag, dest=name, **as_bool if row.flag is bool else {"type": row.flag})
        for flag in typed & _spellings(f"no_{name}") if row.flag is bool else ():
            old.add_argument(flag, dest=name, action="store_false")
    found, rest = old.parse_known_args(words)
    call.set("args", rest)
    return vars(found)


def _is_taken(flag: str, parser: Any) -> bool:
    """argparse also takes the start of a flag for the whole, if only one starts so."""
    known = parser._option_string_actions
    return flag in known or (parser.allow_abbrev and sum(k.startswith(flag) for k in known) == 1)


def _spellings(name: str) -> set[str]:
    return {f"--{name}", f"--{name.replace('_', '-')}"}

"""Read a file of pins and those that it includes. The format is told from the content."""

from __future__ import annotations

import os
import re
from typing import Callable, Iterable, Union

from trainfix.audit import documents, listings, requirements_txt
from trainfix.audit.pin import Pin
from trainfix.audit.requirements_txt import Include
from trainfix.inputs import STDIN, InputError, label, opened, wide_encoding

MAX_MEGABYTES = 50
MAX_DEPTH = 100
_TOML = re.compile(r"""^[ \t]*(\[\[?[a-z][\w."-]*\]\]?[ \t]*(#.*)?$|[\w-]+ = ["'\[{])""", re.M)
_JSON = re.compile(r"""^[ \t]*(\[\s*[\]\[{"]|\[\s*\Z|\{)""", re.M)
# Pasting from a web page or joining saved files leaves these behind.
_STRAYS = str.maketrans({"\ufeff": "", "\u200b": "", "\x1a": "", "\xa0": " ", "\u202f": " "})
_COLOUR = re.compile(r"\x1b\[[\d;]*m")

Reader = Callable[[str, str], Iterable[Union[Pin, Include]]]


def read(path: str) -> list[Pin]:
    pins: list[Pin] = []
    done: set[tuple[str, bool]] = set()

    def visit(path: str, text: str, constraint: bool, chain: dict[str, str]) -> None:
        for item in _reader(path, text)(text, label(path)):
            if isinstance(item, Pin):
                pins.append(item._replace(constraint=True) if constraint else item)
                continue
            included = _resolve(item, path, chain)
            real, constrains = os.path.realpath(included), constraint or item.constraint
            if (real, constrains) not in done:
                done.add((real, constrains))
                visit(
                    included, _included_text(included, item), constrains, {**chain, real: included}
                )

    visit(path, _text(path), False, {os.path.realpath(path): label(path)})
    if path == STDIN and not pins:  # most likely the command before the pipe failed
        raise InputError("<stdin> lists no packages")
    return pins


def _resolve(include: Include, including: str, chain: dict[str, str]) -> str:
    """`chain` maps the real path of each file being read to its name."""
    target = re.sub(r"^file:(//)?", "", os.path.expandvars(include.path))
    if "://" in target:
        raise InputError(f"{include.where}: audit downloads nothing; save that URL to a file")
    path = os.path.join(os.path.dirname(including) or ".", os.path.expanduser(target))
    path = path if os.path.exists(path) else path.replace("\\", "/")  # written on Windows
    path = re.sub(r"^(\./)+(?!-$)", "", path)
    if os.path.realpath(path) in chain:
        loop = " -> ".join([*chain.values(), path])
        raise InputError(f"{include.where}: these files include each other in a loop: {loop}")
    if len(chain) >= MAX_DEPTH:
        raise InputError(f"{include.where}: includes are nested more than {MAX_DEPTH} deep")
    return path


def _included_text(path: str, include: Include) -> str:
    try:
        return _text(path)
    except InputError as error:
        raise InputError(f"{include.where}: {error}") from error


def _text(path: str) -> str:
    limit = MAX_MEGABYTES * 1_000_000
    with opened(path) as file:
        data = file.read(limit + 1)
    if len(data) > limit:
        raise InputError(f"{label(path)} is over {MAX_MEGABYTES} MB, too large for a list of pins")
    text = data.decode(wide_encoding(data) or "utf-8", errors="replace")
    if "\0" in text:
        raise InputError(f"{label(path)} is not a text file")
    text = text if text.isascii() and "\x1a" not in text else text.translate(_STRAYS)
    return re.sub(r"\r+\n|\r", "\n", _COLOUR.sub("", text))


def _reader(path: str, text: str) -> Reader:
    if path.endswith(".toml") or _TOML.search(text):
        return documents.from_toml
    if path.endswith(".json") or _JSON.search(text):
        return documents.from_json
    if listings.ENVIRONMENT.search(text):
        return listings.environment
    if listings.CONDA_EXPORT.search(text):
        return listings.conda_export
    return listings.table if listings.is_table(text) else requirements_txt.read

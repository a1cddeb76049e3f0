"""JSON, TOML and YAML, each through its library. Only here are tomli and PyYAML imported."""

from __future__ import annotations

import importlib
import json
import sys
from typing import Any, Callable

from trainfix.inputs import InputError


class Located(str):
    """A string of a YAML document, which knows its line."""

    line = 0


def place_of(value: object, file: str) -> str:
    return f"{file}:{value.line}" if isinstance(value, Located) else file


def from_json(text: str, file: str) -> Any:
    return _parsed("JSON", json.loads, text, file)


def from_toml(text: str, file: str) -> Any:
    name = "tomllib" if sys.version_info >= (3, 11) else "tomli"
    return _parsed("TOML", _library(name, "tomli", "TOML", file).loads, text, file)


def from_yaml(text: str, file: str) -> list[Any]:
    """Each of its documents."""
    yaml = _library("yaml", "PyYAML", "YAML", file)
    loader: Any = type("Loader", (yaml.SafeLoader,), {})
    loader.add_constructor("tag:yaml.org,2002:str", _located)

    def load(text: str) -> list[Any]:
        return [document for document in yaml.load_all(text, loader) if document is not None]

    documents: list[Any] = _parsed("YAML", load, text, file, yaml.YAMLError)
    return documents


def as_list(value: object) -> list[Any]:
    """A string would pass for a list of its letters."""
    if not isinstance(value, list):
        raise TypeError(value)
    return value


def _located(loader: Any, node: Any) -> Located:
    text = Located(loader.construct_scalar(node))
    text.line = node.start_mark.line + 1
    return text


def _library(module: str, distribution: str, language: str, file: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"{file} is {language}, and {distribution} is missing: pip install {distribution}"
        ) from None


def _parsed(
    language: str, load: Callable[[str], Any], text: str, file: str, *errors: type[Exception]
) -> Any:
    expected: tuple[type[Exception], ...] = (ValueError, RecursionError, *errors)
    try:
        return load(text)
    except expected as error:
        mark = getattr(error, "problem_mark", None)  # PyYAML's own message quotes whole lines
        where = f"{file}:{mark.line + 1}" if mark else file
        problem = " ".join(str(getattr(error, "problem", None) or error).split())
        raise InputError(f"{where} is not valid {language}: {problem}") from None

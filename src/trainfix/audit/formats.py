"""Tell a file's format, from its name or else its content, and hand it to that reader."""

from __future__ import annotations

import os
import re
from typing import Any, Callable, Iterable, Iterator, Mapping, NamedTuple

from trainfix.audit import mentions, parsers
from trainfix.audit.pin import Item
from trainfix.audit.readers import (
    conda,
    dockerfile,
    hatch,
    listings,
    locks,
    model_card,
    own_json,
    pasted,
    pipenv,
    pixi,
    pyproject,
    requirements_txt,
    setup_cfg,
    setup_py,
)
from trainfix.audit.text import without_chatter
from trainfix.inputs import InputError

WAY_ROUND = "Run `trainfix audit` where the packages are installed, or give it `pip list`'s output"
Reader = Callable[[str, str], Iterable[Item]]


class Format(NamedTuple):
    title: str
    name: str  # a pattern for the whole file name
    content: str  # a pattern for the start of some line
    read: Reader | None  # None: known, so that a refusal can name it


def _json(text: str, file: str) -> Iterable[Item]:
    document = parsers.from_json(without_chatter(text), file)
    if isinstance(document, dict) and {"trainfix", "unpinned"} & set(document):
        return own_json.read(document, file)
    if isinstance(document, list) or {"packages", "installed", "install"} & set(document):
        return listings.read_json(document, file)
    if "_meta" in document:
        return pipenv.read_lock(document, file)
    return conda.read_environment(document, file)


def _toml(text: str, file: str) -> Iterable[Item]:
    document = parsers.from_toml(text, file)
    if "lock-version" in document or isinstance(document.get("package"), list):
        return locks.read_toml(document, file)
    return mentions.added_to(_manifest(document, file), text, file)


def _manifest(document: Mapping[str, Any], file: str) -> Iterable[Item]:
    if {"packages", "dev-packages", "source"} & set(document):
        return pipenv.read(document, file)
    if pixi.is_manifest(document):
        return pixi.read(document, file)
    return hatch.read(document, file) if "envs" in document else pyproject.read(document, file)


def _yaml(text: str, file: str) -> Iterator[Item]:
    for document in parsers.from_yaml(text, file):
        locked: Any = document.get("packages", document.get("package"))
        yield from (
            mentions.added_to(conda.read_environment(document, file), text, file)
            if locked is None
            else locks.read_yaml(locked, file)
        )


def _with_mentions(read: Reader) -> Reader:
    return lambda text, file: mentions.added_to(read(text, file), text, file)


def _requirements(text: str, file: str) -> Iterable[Item]:
    text = without_chatter(text)
    return (listings.read_table if listings.is_table(text) else requirements_txt.read)(text, file)


_NEVER = "(?!)"
_FORMATS = [
    Format("a notebook", r".*\.ipynb", r'"nbformat":', None),
    Format("a model card", _NEVER, model_card.MARK, model_card.read),
    Format("a conda recipe", r"(meta|recipe)\.yaml", r"\{% set ", None),
    Format("tox's configuration", r"tox\.ini", r"\[testenv\b", None),
    Format(
        "a Dockerfile",
        r"(.*\.)?(docker|container)file([.-]\w+)?(?<!txt)",
        r"(FROM|RUN)[ \t]+\S|from[ \t]+\S+([ \t]+(as|AS)[ \t]+\S+)?[ \t]*$",
        _with_mentions(dockerfile.read),
    ),
    Format(
        "a shell script", r".*\.(sh|bash|sbatch|slurm)", r"#!.*\b(ba|z)?sh\b|pip3? install ", None
    ),
    Format("a setup.py", r".*\.py", r"(from [\w.]+ )?import[ \t]+\w", setup_py.read),
    Format("a setup.cfg", r"setup\.cfg", r"\[options(\.\w+)?\]", _with_mentions(setup_cfg.read)),
    Format("an environment's report", _NEVER, pasted.MARK, pasted.read),
    Format(
        "TOML",
        r".*\.toml|pipfile|(uv|poetry|pdm)\.lock",
        r"""\[\[?[a-z][\w."-]*\]\]?[ \t]*(#.*)?$|[\w-]+ = ["'\[{]""",
        _toml,
    ),
    Format("JSON", r".*\.json", r"""\[\s*([\]\[{"]|\Z)|\{\s*("|\}|\Z)""", _json),
    Format(
        "YAML",
        r".*\.ya?ml",
        r"""(\{.*)?["']?(dependencies|channels|packages?)["']?[ \t]*:(\s|$)""",
        _yaml,
    ),
    Format("conda's export", _NEVER, r"@EXPLICIT|# \$ conda create --name", conda.read_export),
]
_REQUIREMENTS = Format("a requirements file or a package list", "", "", _requirements)


def read(text: str, file: str) -> list[Item]:
    if not text.strip():
        return []
    chosen = _format_of(text, os.path.basename(file).lower())
    if chosen.read is None:
        raise InputError(f"{file} is {chosen.title}, which audit does not read. {WAY_ROUND}")
    try:
        return list(chosen.read(text, file))
    except InputError as error:
        raise InputError(f"{error} (read as {chosen.title}). {WAY_ROUND}") from None
    except (LookupError, TypeError, AttributeError, RecursionError):  # any unexpected shape
        problem = f"{file} is {chosen.title}, but no package list that audit knows"
        raise InputError(f"{problem}. {WAY_ROUND}") from None


def _format_of(text: str, name: str) -> Format:
    named = (known for known in _FORMATS if re.fullmatch(known.name, name))
    shown = (
        known for known in _FORMATS if re.search(rf"^[ \t]*(?:{known.content})", text, re.MULTILINE)
    )
    return next(named, None) or next(shown, _REQUIREMENTS)

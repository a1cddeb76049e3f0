"""What to audit: the files that were named, or else this Python."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Iterable, Iterator, Sequence

from trainfix.audit import files, text
from trainfix.audit.files import Reading
from trainfix.audit.pin import Gap, Pin, package_key, shortened
from trainfix.audit.readers import model_card, own_json
from trainfix.audit.readers.locks import CHECKOUT
from trainfix.core import locate
from trainfix.inputs import InputError
from trainfix.recording.checkpoints import NAME as RECORD

THIS_PYTHON = "this Python"
_CONDA_BUILD = re.compile(r"file://.*/work(/|$)")  # how `pip freeze` shows a conda package


def read(paths: Sequence[str], packages: Iterable[str]) -> list[Reading]:
    """`packages`: those that some bug depends on."""
    if not paths:
        versions = locate.versions(sorted(packages, key=str.lower))
        return [Reading(list(own_json.read_versions(versions, THIS_PYTHON)), [])]
    known = set(map(package_key, packages))
    readings = [files.read(_file_of(path)) for path in dict.fromkeys(paths)]
    return [Reading(pins, [*gaps, *_unseen_code(pins, known)]) for pins, gaps in readings]


def _file_of(path: str) -> str:
    """For a past run's folder, the file that says most about the versions that it had."""
    if not Path(path).is_dir():
        return path
    saved = (folder for folder in Path(path).glob("checkpoint-*") if folder.name[11:].isdecimal())
    folders = [Path(path), *sorted(saved, key=lambda folder: -int(folder.name[11:]))]
    for folder in folders:
        if (folder / RECORD).is_file():
            return str(folder / RECORD)
    for card in filter(Path.is_file, (folder / "README.md" for folder in folders)):
        if re.search(model_card.MARK, text.read(str(card)), re.MULTILINE):
            return str(card)
    raise InputError(
        f"{path} is a folder with no {RECORD} and no model card that lists versions. For a "
        "project, name its requirements or its lock file"
    )


def _unseen_code(pins: Iterable[Pin], known: set[str]) -> Iterator[Gap]:
    """A URL or a folder may be a renamed fork of a library, or may depend on one."""
    for pin in pins:
        is_listed_whole = pin.source == CHECKOUT or _CONDA_BUILD.match(pin.source)
        if pin.source and pin.package not in known and not is_listed_whole:
            origin = "" if pin.source == pin.name else f" from {pin.source}"
            extras = f" with [{','.join(pin.extras)}]" if pin.extras else ""
            reason = f"cannot see what it installs{origin}{extras}"
            yield Gap(shortened(pin.name), pin.where, reason)

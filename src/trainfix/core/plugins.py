"""Find other packages' patches: entry points named by id, in the group `trainfix.patches`."""

from __future__ import annotations

import configparser
import glob
import importlib
import os
import sys
from typing import NamedTuple

from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError, describe

GROUP = "trainfix.patches"


class EntryPoint(NamedTuple):
    reference: str
    metadata: str  # the folder that declares it

    def origin(self) -> tuple[str, str]:
        """Its package's name and version, which is "" if unknown."""
        from email.parser import BytesHeaderParser

        name = "METADATA" if self.metadata.endswith(".dist-info") else "PKG-INFO"
        try:
            with open(os.path.join(self.metadata, name), "rb") as file:
                headers = BytesHeaderParser().parse(file)
        except OSError:
            return os.path.basename(self.metadata), ""
        return str(headers["Name"]), str(headers.get("Version", ""))


def entry_points() -> dict[str, EntryPoint]:
    """Read from the files, because Python 3.7 has no importlib.metadata."""
    found: dict[str, EntryPoint] = {}
    for folder in reversed(sys.path):  # so that the earliest copy of a package wins
        pattern = os.path.join(glob.escape(folder), "*-info", "entry_points.txt")
        for path in sorted(glob.glob(pattern)):
            parser = configparser.ConfigParser(delimiters="=", interpolation=None, strict=False)
            parser.optionxform = str  # type: ignore[assignment, method-assign]
            try:
                parser.read(path, encoding="utf-8")
            except (configparser.Error, UnicodeError):  # some other package's mistake
                continue
            if parser.has_section(GROUP):
                for patch_id, reference in parser[GROUP].items():
                    found[patch_id] = EntryPoint(reference, os.path.dirname(path))
    return found


def load(patch_id: str, reference: str) -> Patch:
    """`reference` is "module:name", or "module" for the name `patch`."""
    module, _, name = reference.partition(":")
    try:
        patch = getattr(importlib.import_module(module.strip()), name.strip() or "patch")
    except Exception as error:
        raise TrainfixError(f"the entry point {patch_id} raised {describe(error)}") from error
    if not isinstance(patch, Patch) or patch.id != patch_id:
        raise TrainfixError(f"the entry point {patch_id} = {reference} is no Patch with that id")
    return patch

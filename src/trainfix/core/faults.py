"""The faults that no patch corrects: `FAULTS` in each `patches/<library>/_faults.py`."""

from __future__ import annotations

import importlib
import pkgutil
from typing import NamedTuple

from trainfix.core import locate
from trainfix.core.declaration import CRASH, HANG, SILENT, SYMPTOMS
from trainfix.core.gate import Gate, releases

__all__ = ["CRASH", "HANG", "SILENT", "Fault", "known_faults", "releases"]


class Fault(NamedTuple):
    id: str  # permanent, and unlike any patch's
    symptom: str
    affects: Gate
    summary: str  # the set-up that meets it, and what happens
    advice: str = ""  # what to do, other than upgrade


def known_faults(package: str = "trainfix.patches") -> list[Fault]:
    """Silent ones first. Only the commands read them, so a job never loads these files."""
    libraries = pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}.")
    files = [f"{library.name}._faults" for library in libraries if library.ispkg]
    faults = [
        fault
        for file in files
        if locate.spec(file)
        for fault in importlib.import_module(file).FAULTS
    ]
    return sorted(faults, key=lambda fault: SYMPTOMS.index(fault.symptom))

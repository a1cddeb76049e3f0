"""Find the bugs that no patch corrects: `FAULTS` in each `patches/<library>/_faults.py`."""

from __future__ import annotations

import importlib
import pkgutil

from trainfix.core import locate
from trainfix.core.bug import SYMPTOMS, Fault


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

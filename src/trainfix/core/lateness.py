"""Say so when a patch arrives after its library has built the objects that it is meant for.

A library that has such objects describes them in `patches/<library>/_late.py`: `BUILT` says what
happened, and `missed_by` is told of each change to the installed patches.
"""

from __future__ import annotations

import importlib
from typing import Collection

from trainfix.core import locate
from trainfix.core.errors import warn
from trainfix.core.index import Index


def notes(index: Index, before: Collection[str], after: Collection[str]) -> dict[str, str]:
    """Warn of the patches that came late. Return what to add to their reasons, by id."""
    found = {}
    for library in sorted({index.libraries[patch_id] for patch_id in {*before} ^ {*after}}):
        name = f"{index.package}.{library}._late"
        if locate.spec(name) is None:
            continue
        late = importlib.import_module(name)
        added = [
            patch_id
            for patch_id in after
            if patch_id not in before and index.libraries[patch_id] == library
        ]
        missed = late.missed_by(before, [index.load(patch_id) for patch_id in added])
        if missed is None:
            continue
        ids = [patch.id for patch in missed]
        found.update(dict.fromkeys(ids, f"but it came too late, after {late.BUILT}"))
        left = f", and these are too late for it: {', '.join(ids)}" if ids else ""
        warn(
            f"apply() came after {late.BUILT}. What that has done so far stays uncorrected{left}. "
            "Call apply() first."
        )
    return found

"""Check that torch's restricted unpickler still refuses what it should."""

from __future__ import annotations

import pickle
from typing import Callable

from trainfix.repros.kit.reproducer import Wrong


class Stranger:
    """A class that no framework puts into a checkpoint."""


def require_refused(load: Callable[[], object], name: str) -> None:
    """`load()` must fail with torch's own message, and because of the global `name`."""
    try:
        load()
    except pickle.UnpicklingError as error:
        if name not in str(error):
            raise
    else:
        raise Wrong(f"a file that holds {name} was loaded")

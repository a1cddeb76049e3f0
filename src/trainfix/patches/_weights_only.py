"""Let a framework's own `torch.load` calls read the classes that the framework saved.

torch's `safe_globals` would not do. While it is open every thread has the wider list, and on
leaving it also removes the entries that the user had added.
"""

from __future__ import annotations

import inspect
import os
from fnmatch import fnmatchcase
from types import FrameType
from typing import Any, Callable, Dict, Sequence

from trainfix.core.declaration import Original, Patch

# The restricted unpickler asks this only about names that torch does not allow by itself.
USERS_LIST = "torch._weights_only_unpickler:_get_user_allowed_globals"
REFUSAL = "Weights only load failed"

Globals = Dict[str, Any]  # by the dotted name that a pickle uses


def allow(patch: Patch, saved: Callable[[], Globals], *, inside: Sequence[str]) -> None:
    """Allow `saved()` while a function that matches one of the "module:function" globs loads."""

    class Extended(Globals):
        def __init__(self, users: Globals) -> None:
            super().__init__({**saved(), **users})
            self.users = users

        def __getitem__(self, name: str) -> Any:
            if name not in self.users:
                patch.trigger()
            return super().__getitem__(name)

    @patch.wrap(USERS_LIST)
    def extend_for_the_framework(original: Original) -> Any:
        return Extended(original()) if _called_from(inside) else original()


def numpy_rng_state() -> Globals:
    """What `numpy.random.get_state()` is pickled with, by NumPy 1 or 2."""
    import numpy

    words = numpy.empty(0, dtype="uint32")
    reconstruct = words.__reduce__()[0]
    return {
        "numpy.core.multiarray._reconstruct": reconstruct,
        "numpy._core.multiarray._reconstruct": reconstruct,
        "numpy.ndarray": numpy.ndarray,
        "numpy.dtype": numpy.dtype,
        "numpy.dtypes.UInt32DType": type(words.dtype),
    }


def _called_from(patterns: Sequence[str]) -> bool:
    frame = inspect.currentframe()
    while frame is not None:
        function = f"{_module_of(frame)}:{frame.f_code.co_name}"
        if any(fnmatchcase(function, pattern) for pattern in patterns):
            return True
        frame = frame.f_back
    return False


def _module_of(frame: FrameType) -> str:
    """A script goes by the name of its file."""
    name = str(frame.f_globals.get("__name__"))
    if name in ("__main__", "__mp_main__"):
        return os.path.splitext(os.path.basename(frame.f_code.co_filename))[0]
    return name

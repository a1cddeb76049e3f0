"""A forked data worker tells its parent of the bugs that it met, by a flag in shared memory.

Workers are many, and new in each epoch, so they log nothing themselves.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from trainfix.core.declaration import Patch

_MOST_FLAGS = 4096

declared: list[Patch] = []  # a patch's place here is that of its flag
before_the_first_fork: list[Callable[[], None]] = []


class _Flags:
    of_children: Any = None
    for_parent: Any = None
    known_to_parent = 0


def tell_the_parent(patch: Patch) -> bool:
    """False in a process that has to speak for itself."""
    data = sys.modules.get("torch.utils.data")
    if not _Flags.known_to_parent or not getattr(data, "get_worker_info", bool)():
        return False
    place = declared.index(patch)
    if place < _Flags.known_to_parent:
        _Flags.for_parent[place] = 1
    return place < _Flags.known_to_parent


def heard() -> list[Patch]:
    """The patches whose bugs the workers have met since the last call."""
    flags = _Flags.of_children
    places = [place for place, flag in enumerate(flags[: len(declared)] if flags else ()) if flag]
    for place in places:
        flags[place] = 0
    return [declared[place] for place in places]


def _share_flags() -> None:
    if _Flags.of_children is None and "torch.utils.data" in sys.modules:
        import mmap

        _Flags.of_children = mmap.mmap(-1, _MOST_FLAGS)
        for prepare in before_the_first_fork:
            prepare()


def _become_a_child() -> None:
    _Flags.for_parent, _Flags.of_children = _Flags.of_children, None
    _Flags.known_to_parent = min(len(declared), _MOST_FLAGS) if _Flags.for_parent else 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_flags, after_in_child=_become_a_child)

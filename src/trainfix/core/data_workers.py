"""A forked data worker tells its parent of the bugs that it met, by a flag in shared memory.

Workers are many, and new in each epoch, so they log nothing themselves.
"""

from __future__ import annotations

import os
import sys
from typing import TYPE_CHECKING, Any, Callable

if TYPE_CHECKING:
    from trainfix.core.declaration import Patch

_MOST_PATCHES, _KINDS = 4096, 3  # a patch has a flag for each kind of notice

declared: list[Patch] = []  # a patch's place here is that of its flags
before_the_first_fork: list[Callable[[], None]] = []


class _Flags:
    of_children: Any = None
    for_parent: Any = None
    known_to_parent = 0


def tell_the_parent(patch: Patch, kind: int) -> bool:
    """False in a process that has to speak for itself."""
    data = sys.modules.get("torch.utils.data")
    if not _Flags.known_to_parent or not getattr(data, "get_worker_info", bool)():
        return False
    place = declared.index(patch)
    if place < _Flags.known_to_parent:
        _Flags.for_parent[place * _KINDS + kind] = 1
    return place < _Flags.known_to_parent


def have_news() -> bool:
    return bool(_raised())


def heard() -> list[tuple[Patch, int]]:
    """What the workers have told since the last call."""
    places = _raised()
    for place in places:
        _Flags.of_children[place] = 0
    return [(declared[place // _KINDS], place % _KINDS) for place in places]


def _raised() -> list[int]:
    flags = (_Flags.of_children or b"")[: len(declared) * _KINDS]
    return [place for place, flag in enumerate(flags) if flag]


def _share_flags() -> None:
    if _Flags.of_children is None and "torch.utils.data" in sys.modules:
        import mmap

        _Flags.of_children = mmap.mmap(-1, _MOST_PATCHES * _KINDS)
        for prepare in before_the_first_fork:
            prepare()


def _become_a_child() -> None:
    _Flags.for_parent, _Flags.of_children = _Flags.of_children, None
    _Flags.known_to_parent = min(len(declared), _MOST_PATCHES) if _Flags.for_parent else 0


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_share_flags, after_in_child=_become_a_child)

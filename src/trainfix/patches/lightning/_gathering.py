"""Bring each rank's part of a checkpoint to the first rank, which writes it.

Through the store: a collective would hang, before the file is written, a save that one rank makes
alone, as it does on an exception.
"""

from __future__ import annotations

import json
import sys
import time
import traceback
import weakref
from typing import Any

WAIT_SECONDS = 10.0
# By trainer, and by the calls that led to a save: the place at which the others did not join it.
_missed: weakref.WeakKeyDictionary[Any, dict[Any, list[int]]] = weakref.WeakKeyDictionary()


def by_rank(trainer: Any, mine: Any) -> dict[str, Any]:
    """On the first rank every rank's, or nothing if one is not saving. On the others their own."""
    rank, size = trainer.global_rank, trainer.world_size
    parts = {str(rank): mine}
    if size == 1:
        return parts
    distributed = sys.modules["torch"].distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return {}
    store = distributed.distributed_c10d._get_default_store()
    place = [trainer.current_epoch, trainer.fit_loop.epoch_loop.total_batch_idx]
    if rank:
        store.set(_key(rank), json.dumps([place, mine]))
        store.add(f"{_key(rank)}/exists", 1)
        return parts
    missed, others = _missed.setdefault(trainer, {}), range(1, size)
    calls = tuple((frame.f_code, line) for frame, line in traceback.walk_stack(sys._getframe()))
    # A rank that was only late has left its part since.
    last = missed.pop(calls, None)
    is_joint = last is None or any(_posted(store, peer)[0] in (last, place) for peer in others)
    deadline = time.monotonic() + WAIT_SECONDS * is_joint
    for other in others:
        part = _awaited(store, other, place, deadline)
        if part is None:
            missed[calls] = place
            return {}
        parts[str(other)] = part
    return parts


def _awaited(store: Any, rank: int, place: list[int], deadline: float) -> Any:
    while True:
        theirs, part = _posted(store, rank)
        if theirs == place:
            store.set(_key(rank), json.dumps([None, None]))
            return part
        if time.monotonic() >= deadline:
            return None
        time.sleep(0.005)


def _posted(store: Any, rank: int) -> Any:
    exists = store.add(f"{_key(rank)}/exists", 0)  # `get` would block
    return json.loads(store.get(_key(rank))) if exists else [None, None]


def _key(rank: int) -> str:
    return f"trainfix/checkpoint/{rank}"

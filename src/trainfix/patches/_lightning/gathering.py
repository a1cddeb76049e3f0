"""Bring each rank's part of a checkpoint to the first rank, which writes it.

Through the store: a collective would hang, before the file is written, a save that one rank makes
alone, as it does on an exception.
"""

from __future__ import annotations

import json
import sys
import time
import weakref
from typing import Any

WAIT_SECONDS = 10.0
_saves_alone: weakref.WeakSet[Any] = weakref.WeakSet()  # trainers whose last wait was in vain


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
    deadline = time.monotonic() + (1 if trainer in _saves_alone else WAIT_SECONDS)
    for other in range(1, size):
        part = _awaited(store, other, place, deadline)
        if part is None:
            _saves_alone.add(trainer)
            return {}
        parts[str(other)] = part
    _saves_alone.discard(trainer)
    return parts


def _awaited(store: Any, rank: int, place: list[int], deadline: float) -> Any:
    while True:
        if store.add(f"{_key(rank)}/exists", 0):  # `get` would block
            theirs, part = json.loads(store.get(_key(rank)))
            if theirs == place:
                store.set(_key(rank), json.dumps([None, None]))
                return part
        if time.monotonic() > deadline:
            return None
        time.sleep(0.005)


def _key(rank: int) -> str:
    return f"trainfix/checkpoint/{rank}"

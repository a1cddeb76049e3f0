"""Note each collective of a sharding framework, and compare the ranks once a step."""

from __future__ import annotations

import contextlib
import logging
import os
import weakref
from functools import partial
from typing import Any, Iterator, Sequence

from trainfix.core.bug import RaisedElsewhere
from trainfix.core.declaration import Patch
from trainfix.core.errors import TrainfixError
from trainfix.core.log import say
from trainfix.patches._rank_guard import difference
from trainfix.patches._rank_guard.trace import Trace

BACKEND_ERRORS = [
    RaisedElsewhere("op.preamble.length <= op.nbytes"),
    RaisedElsewhere("Received data size doesn't match"),
]
UNPATCHED = "ranks that used different layers would have exchanged the wrong tensors, or hung."
LIMITS = (
    "It acts on every job on several ranks: each optimizer step pays one all-reduce of eight "
    "bytes, and a device sync. A rank that is stuck in a mismatched collective logs the error and "
    "exits with 1. If the ranks part at layers that all have run before, the backend may crash "
    "first."
)


class Guard:
    def __init__(self, patch: Patch) -> None:
        self._patch = patch
        self._ranks: weakref.WeakKeyDictionary[Any, tuple[int, ...]] = weakref.WeakKeyDictionary()
        # By default process group and by ranks: a framework has several groups of the same ranks.
        self._traces: weakref.WeakKeyDictionary[Any, dict[tuple[int, ...], Trace]]
        self._traces = weakref.WeakKeyDictionary()

    def note(self, group: Any, event: difference.Event, remedy: str) -> None:
        """Call it before the collective."""
        trace = self._trace_of(group, remedy) if event[1] else None
        if trace:
            self._refuse(trace.add(event), remedy)

    def check(self, group: Any, device: Any, remedy: str) -> None:
        """Call it before a step, on every rank of the group. It covers the groups within it."""
        import torch

        whole = self._trace_of(group, remedy)
        if whole is None:
            return
        members = set(whole.ranks)
        traces = [
            history for ranks, history in sorted(self._here().items()) if members.issuperset(ranks)
        ]
        for trace in traces:
            self._refuse(trace.add(difference.STEP), remedy)
        balance = sum(trace.balance() for trace in traces)
        total = torch.full((1,), balance, dtype=torch.int64, device=device)  # a copy would sync
        with self.naming_the_cause(remedy):
            torch.distributed.all_reduce(total, group=_or_world(group))
        if total.tolist() != [0]:
            self._refuse(_difference_in(_or_world(group), traces), remedy)
        for trace in traces:
            trace.forget_the_step()

    @contextlib.contextmanager
    def naming_the_cause(self, remedy: str) -> Iterator[None]:
        """A rank that has refused leaves, and the backend tells the others only that."""
        try:
            yield
        except RuntimeError:
            for trace in self._every_trace():
                self._refuse(trace.board.posted_difference() if trace.board else None, remedy)
            raise

    def ranks_of(self, group: Any) -> tuple[int, ...]:
        group = _or_world(group)
        if group not in self._ranks:
            self._ranks[group] = _ranks_of(group)
        return self._ranks[group]

    def _trace_of(self, group: Any, remedy: str) -> Trace | None:
        import torch.distributed as dist

        ranks = self.ranks_of(group)
        if len(ranks) < 2:
            return None
        traces = self._here()
        if ranks not in traces:
            store = None if dist.get_backend() == "mpi" else _c10d()._get_default_store()
            traces[ranks] = Trace(ranks, dist.get_rank(), store, partial(_end_the_process, remedy))
        return traces[ranks]

    def _here(self) -> dict[tuple[int, ...], Trace]:
        return self._traces.setdefault(_or_world(None), {})

    def _every_trace(self) -> list[Trace]:
        return [trace for traces in self._traces.values() for trace in traces.values()]

    def _refuse(self, found: str | None, remedy: str) -> None:
        if found:
            for trace in self._every_trace():
                trace.forget_the_step()  # so that it no longer counts as stuck
            self._traces.clear()  # a process that goes on to another model starts afresh
            self._patch.trigger(changed_result=False)
            raise TrainfixError(_message(remedy, found))


def _message(remedy: str, found: str) -> str:
    return (
        f"The ranks use different parameters, which would be mixed up: {found}. "
        f"Use the same layers in the same order on every rank, or {remedy}."
    )


def _end_the_process(remedy: str, found: str) -> None:
    """No exception reaches a thread that waits inside a collective."""
    say(logging.ERROR, _message(remedy, found))
    os._exit(1)


def _difference_in(group: Any, traces: Sequence[Trace]) -> str:
    import torch.distributed as dist

    everyones: list[Any] = [None] * dist.get_world_size(group)
    dist.all_gather_object(
        everyones, {trace.ranks: trace.history() for trace in traces}, group=group
    )
    firsts: dict[tuple[int, ...], difference.History] = {}
    for histories in everyones:
        for ranks, history in histories.items():
            found = difference.between(firsts.setdefault(ranks, history), history)
            if found:
                return found
    return "they parted too long before this step for the layers to be still known"


def _ranks_of(group: Any) -> tuple[int, ...]:
    import torch.distributed as dist

    try:
        backend = dist.get_backend(group)
    except (ValueError, RuntimeError):  # made outside torch.distributed, so its ranks are unknown
        return ()
    if backend == "fake":  # one process that only plays a rank
        return ()
    if group is _or_world(None):
        return tuple(range(dist.get_world_size()))
    if hasattr(dist, "get_process_group_ranks"):
        return tuple(sorted(dist.get_process_group_ranks(group)))
    return tuple(sorted(_c10d()._pg_group_ranks[group]))  # before torch 1.13


def _or_world(group: Any) -> Any:
    is_world = group is None or group is _c10d().group.WORLD
    return _c10d()._get_default_group() if is_world else group


def _c10d() -> Any:
    import torch.distributed as dist

    return dist.distributed_c10d

"""Make a loop as short and as ordinary as it can be while it still shows something."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator

from tools.loops.jobs import SIMPLEST, Release, changes
from tools.loops.loop import Loop
from tools.loops.registry import Operation, Place

_COUNTS = ("stage", "ranks", "accumulation")


def shrink(loop: Loop, release: Release, still_shows: Callable[[Loop], bool]) -> Loop:
    tried = {loop}
    while True:
        for candidate in _simpler(loop):
            if candidate not in tried and candidate.fits(release):
                tried.add(candidate)
                if still_shows(candidate):
                    loop = candidate
                    break
        else:
            return loop


def _simpler(loop: Loop) -> Iterator[Loop]:
    """Each is smaller than `loop`, so shrinking ends. The likeliest and largest cuts come first."""
    job, operations = loop
    changed = changes(job)
    changed.pop("framework", None)
    defaults = {field: getattr(SIMPLEST, field) for field in changed}
    details = {field: value for field, value in defaults.items() if field not in _COUNTS}
    yield Loop(job._replace(**details), operations)
    for at in reversed(range(len(operations) if len(operations) > 1 else 0)):
        yield Loop(job, operations[:at] + operations[at + 1 :])
    for field, default in defaults.items():
        values: Iterable[Any] = range(default, changed[field]) if field in _COUNTS else [default]
        for value in values:
            yield Loop(job._replace(**{field: value}), operations)
    for at, operation in enumerate(operations):
        plainer = [
            Operation(operation.name, tuple(sorted({*operation.changes} - {c})))
            for c in operation.changes
        ]
        if operation.kind.place is Place.BATCH:
            plainer.insert(0, Operation("batch"))
        for other in plainer:
            yield Loop(job, (*operations[:at], other, *operations[at + 1 :]))

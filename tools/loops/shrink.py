"""Make a loop as short and as ordinary as it can be while it still shows something."""

from __future__ import annotations

from typing import Any, Callable, Iterable, Iterator

from tools.loops.loop import Loop, Operation
from tools.loops.registry import Place
from tools.loops.setups import Release, Setup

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
    setup, operations = loop
    changes = setup.changes()
    changes.pop("framework", None)
    defaults = {field: Setup._field_defaults[field] for field in changes}
    details = {field: value for field, value in defaults.items() if field not in _COUNTS}
    yield Loop(setup._replace(**details), operations)
    for at in reversed(range(len(operations) if len(operations) > 1 else 0)):
        yield Loop(setup, operations[:at] + operations[at + 1 :])
    for field, default in defaults.items():
        values: Iterable[Any] = range(default, changes[field]) if field in _COUNTS else [default]
        for value in values:
            yield Loop(setup._replace(**{field: value}), operations)
    for at, operation in enumerate(operations):
        plainer = [
            Operation(operation.name, tuple(sorted({*operation.changes} - {c})))
            for c in operation.changes
        ]
        if operation.kind.place is Place.BATCH:
            plainer.insert(0, Operation("batch"))
        for other in plainer:
            yield Loop(setup, (*operations[:at], other, *operations[at + 1 :]))

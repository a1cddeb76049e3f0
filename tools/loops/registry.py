"""What an operation is. `operations.py` declares them."""

from __future__ import annotations

import enum
from typing import Any, Callable, Mapping, NamedTuple, Sequence, TypeVar

from tools.loops.setups import FRAMEWORKS, Release, Setup


class Place(enum.Enum):
    """Where in an optimizer step an operation belongs. `schedule.py` fills in what is missing."""

    BATCH = enum.auto()  # it is one of the step's micro-batches
    BEFORE_BATCH = enum.auto()
    BEFORE_STEP = enum.auto()  # after the last backward
    STEP = enum.auto()
    BETWEEN_STEPS = enum.auto()
    ANYWHERE = enum.auto()


class Situation(NamedTuple):
    setup: Setup
    release: Release
    arguments: Mapping[str, str]


class Kind(NamedTuple):
    name: str
    perform: Callable[..., None]
    place: Place
    often: float
    frameworks: Sequence[str]
    fits: Callable[[Situation], bool]
    companion: str
    choices: Mapping[str, Sequence[str]]


KINDS: dict[str, Kind] = {}
_Perform = TypeVar("_Perform", bound=Callable[..., Any])


def operation(
    place: Place,
    *,
    often: float = 1,
    frameworks: Sequence[str] = FRAMEWORKS,
    fits: Callable[[Situation], bool] = lambda at: True,
    companion: str = "",
    **choices: Sequence[str],
) -> Callable[[_Perform], _Perform]:
    """Declare `perform(script, **arguments)`, which the framework and plain PyTorch both run.

    often: how often the generator picks it as a loop's unusual operation.
    fits: where it has one meaning, and the release has what it calls.
    companion: an operation, as spelt, that the generator often puts before it.
    choices: each argument's values, the simplest first.
    """

    def register(perform: _Perform) -> _Perform:
        name = perform.__name__.replace("_", "-")
        if name in KINDS:
            raise ValueError(f"two operations are named {name!r}")
        KINDS[name] = Kind(name, perform, place, often, frameworks, fits, companion, choices)
        return perform

    return register

"""What an operation is. `operations.py` declares them."""

from __future__ import annotations

import enum
import re
from typing import Any, Callable, Mapping, NamedTuple, Sequence, TypeVar

from tools.loops.jobs import FRAMEWORKS, Release
from tools.loops.spelling import SpellingError, read
from trainfix.repros.jobs.job import Job


class Place(enum.Enum):
    """Where in an optimizer step an operation belongs. `schedule.py` fills in what is missing."""

    BATCH = enum.auto()  # it is one of the step's micro-batches
    BEFORE_BATCH = enum.auto()
    BEFORE_STEP = enum.auto()  # after the last backward
    STEP = enum.auto()
    BETWEEN_STEPS = enum.auto()
    ANYWHERE = enum.auto()


class Situation(NamedTuple):
    job: Job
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


class Operation(NamedTuple):
    name: str
    changes: tuple[tuple[str, str], ...] = ()  # the arguments that differ from their defaults

    @classmethod
    def of(cls, name: str, arguments: Mapping[str, str]) -> Operation:
        choices = KINDS[name].choices
        changed = (item for item in arguments.items() if item[1] != choices[item[0]][0])
        return cls(name, tuple(sorted(changed)))

    @classmethod
    def parse(cls, text: str) -> Operation:
        match = re.fullmatch(r"([\w-]+)(?:\((.*)\))?", text)
        if not match or match[1] not in KINDS:
            raise SpellingError(f"{text!r} is no operation; there are {', '.join(KINDS)}")
        words = match[2].split(",") if match[2] else []
        return cls.of(match[1], read(words, KINDS[match[1]].choices, match[1]))

    def __str__(self) -> str:
        arguments = ",".join(f"{name}={value}" for name, value in self.changes)
        return f"{self.name}({arguments})" if arguments else self.name

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def arguments(self) -> dict[str, str]:
        defaults = {name: values[0] for name, values in self.kind.choices.items()}
        return {**defaults, **dict(self.changes)}

    def fits(self, job: Job, release: Release) -> bool:
        situation = Situation(job, release, self.arguments)
        return job.framework in self.kind.frameworks and self.kind.fits(situation)


class Action(NamedTuple):
    operation: Operation
    batch: int  # the micro-batches before it, in the whole loop
    done: int  # and in this step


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

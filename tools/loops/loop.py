"""A loop as data, and its spelling: `stage=2 ranks=2 : step discard(loss=nan) step`."""

from __future__ import annotations

import re
from typing import Any, Iterable, Mapping, NamedTuple

from tools.loops import operations, setups  # noqa: F401  (operations fills the registry)
from tools.loops.registry import KINDS, Kind, Situation
from tools.loops.setups import CHOICES, Release, Setup, spell


class SpellingError(ValueError):
    pass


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
        return cls.of(match[1], _read(words, KINDS[match[1]].choices, match[1]))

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

    def fits(self, setup: Setup, release: Release) -> bool:
        situation = Situation(setup, release, self.arguments)
        return setup.framework in self.kind.frameworks and self.kind.fits(situation)


class Loop(NamedTuple):
    setup: Setup
    operations: tuple[Operation, ...]

    @classmethod
    def parse(cls, text: str) -> Loop:
        fields, colon, listed = text.partition(":")
        if not colon or not listed.split():
            raise SpellingError(f"{text!r} is not spelt like 'stage=2 : step discard step'")
        setup = Setup(**_read(fields.split(), CHOICES, "a set-up"))
        return cls(setup, tuple(map(Operation.parse, listed.split())))

    def __str__(self) -> str:
        return f"{self.setup} : {' '.join(map(str, self.operations))}".strip()

    @property
    def applies_late(self) -> bool:
        return any(operation.name == "apply" for operation in self.operations)

    def fits(self, release: Release) -> bool:
        each_fits = all(operation.fits(self.setup, release) for operation in self.operations)
        return each_fits and setups.fits(self.setup, release)


def _read(words: list[str], choices: Mapping[str, Iterable[Any]], owner: str) -> dict[str, Any]:
    found = {}
    for name, _, text in (word.partition("=") for word in words):
        if name not in choices:
            raise SpellingError(f"{owner} has no {name!r}; it has {', '.join(choices) or 'none'}")
        values = {spell(value): value for value in choices[name]}
        if text not in values:
            raise SpellingError(f"{name} cannot be {text!r}; it can be {', '.join(values)}")
        found[name] = values[text]
    return found

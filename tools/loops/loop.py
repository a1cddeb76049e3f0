"""A loop as data, and its spelling: `stage=2 ranks=2 : step discard(loss=nan) step`."""

from __future__ import annotations

from typing import NamedTuple

from tools.loops import jobs, operations  # noqa: F401  (operations fills the registry)
from tools.loops.jobs import CHOICES, SIMPLEST, Release
from tools.loops.registry import Operation
from tools.loops.spelling import SpellingError, read, spell
from trainfix.repros.jobs.job import Job


class Loop(NamedTuple):
    job: Job
    operations: tuple[Operation, ...]

    @classmethod
    def parse(cls, text: str) -> Loop:
        fields, colon, listed = text.partition(":")
        if not colon or not listed.split():
            raise SpellingError(f"{text!r} is not spelt like 'stage=2 : step discard step'")
        job = SIMPLEST._replace(**read(fields.split(), CHOICES, "a job"))
        return cls(job, tuple(map(Operation.parse, listed.split())))

    def __str__(self) -> str:
        fields = (f"{field}={spell(value)}" for field, value in jobs.changes(self.job).items())
        return " ".join([*fields, ":", *map(str, self.operations)])

    @property
    def applies_late(self) -> bool:
        return any(operation.name == "apply" for operation in self.operations)

    def fits(self, release: Release) -> bool:
        each_fits = all(operation.fits(self.job, release) for operation in self.operations)
        return each_fits and jobs.fits(self.job, release)

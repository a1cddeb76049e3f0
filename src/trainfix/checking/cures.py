"""Which of the patches that are off would cure a finding."""

from __future__ import annotations

from typing import AbstractSet, Iterable

from trainfix.checking.kinds import Kind
from trainfix.core.conditions import Trait
from trainfix.core.declaration import Patch

_PRECISIONS = Trait.FP32 | Trait.HALF
# The notes say nothing of these, so they rule out no patch.
_UNSEEN = Trait.OVERLAP | Trait.HPZ | Trait.WRITER | Trait.MUON | Trait.SMOOTHING
_UNSEEN |= Trait.ONE_CYCLE | Trait.WARMUP


def cures(kind: Kind, setup: AbstractSet[str], unapplied: Iterable[Patch]) -> list[str]:
    """The closest fit comes first. setup: what the job was seen to use, as traits in lower case."""
    lacking = _lacking(setup)
    fitting = [
        patch for patch in unapplied if kind in patch.shows_as and not patch.meets.unmet(lacking)
    ]
    fitting.sort(key=lambda patch: (len(patch.shows_as), -len(patch.meets.needs)))
    return [patch.id for patch in fitting]


def _lacking(setup: AbstractSet[str]) -> Trait:
    has = _UNSEEN
    for word in setup - {"deepspeed"}:  # its stage is there too
        has |= Trait.__members__.get(word.upper().replace("-", "_"), Trait(0))
    if not has & Trait.DEEPSPEED:
        has |= _PRECISIONS
    elif not has & Trait.HALF:
        has |= Trait.FP32
    return ~has

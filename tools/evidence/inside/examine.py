"""Choose the runs that put one patch before the judge."""

from __future__ import annotations

from typing import AbstractSet, Callable, NamedTuple

from trainfix.core.declaration import Patch
from trainfix.repros.kit import judge, proof
from trainfix.repros.kit.outcome import Run

# Runs the reproducer under just these patches: with its healthy cases, or without.
Reproduce = Callable[[AbstractSet[str], bool], Run]


class Runs(NamedTuple):
    conclusion: proof.Conclusion
    unpatched: Run
    patched: Run = ()


def where_it_applies(
    patch: Patch, needed: AbstractSet[str], defaults: AbstractSet[str], run: Reproduce
) -> Runs:
    """`needed` is the patch and what it needs. That is tried alone, unless a bug is in the way."""
    for selected in (needed, needed | defaults):
        patched = run(selected, True)
        if not judge.faults(patched):
            break
    unpatched = run(selected - {patch.id}, True)
    return Runs(proof.compare(patch, unpatched, patched), unpatched, patched)


def outside_its_gate(
    patch: Patch, defaults: AbstractSet[str], run: Reproduce, lacks_the_code: bool = False
) -> Runs:
    """A fault that the other patches cure is not this patch's.

    lacks_the_code: the source was searched for what is at fault, in vain. Only that excuses a
    reproducer that cannot work here.
    """
    for selected, healthy in ((set(), False), (defaults, False), (defaults, True)):
        outcomes = run(selected, healthy)
        if not judge.faults(outcomes):
            break
    conclusion = proof.without_patch(patch, outcomes)
    if lacks_the_code and conclusion.verdict in (proof.NOT_RUN, proof.BROKEN):
        conclusion = proof.Conclusion(proof.ABSENT)
    return Runs(conclusion, outcomes)

"""Hold the pins to each patch's gate."""

from __future__ import annotations

import itertools
from typing import Iterable, NamedTuple, Sequence

from trainfix.audit.environment import Environment
from trainfix.audit.pin import Pin
from trainfix.core.declaration import SYMPTOMS, Patch
from trainfix.core.gate import Gate, Placement, Range, Versions, parse, release_of


class Finding(NamedTuple):
    patch: Patch
    certain: bool  # affected, where False means that it may be
    reason: str  # why it is not certain
    pins: Sequence[Pin]
    fixed_in: dict[str, str]  # upgrading any one of these packages this far ends the bug


def findings(patches: Iterable[Patch], environments: Sequence[Environment]) -> list[Finding]:
    """Silent bugs first, and within a symptom the certain ones."""
    found = (_finding(patch, one) for patch in patches for one in environments)
    return sorted(
        filter(None, found),
        key=lambda one: (SYMPTOMS.index(one.patch.symptoms[0]), not one.certain, one.patch.id),
    )


def _finding(patch: Patch, environment: Environment) -> Finding | None:
    gate = patch.affects
    if not environment.pins_of(patch.library):
        return None
    choices = [environment.versions(name, _edges(gate, name)) for name in gate.packages]
    stacks = [dict(zip(gate.packages, versions)) for versions in itertools.product(*choices)]
    exposed = [stack for stack in stacks if gate.place(stack) is not Placement.OUTSIDE]
    if not exposed:
        return None
    involved = _involved(gate, exposed)
    doubts = [_doubt(name, environment) for name in involved]
    if not any(doubts) and len(exposed) < len(stacks):
        doubts.append("it depends on which of these pins is installed")
    if not any(doubts) and any(gate.place(stack) is Placement.UNSURE for stack in exposed):
        doubts.append(f"the version alone does not place it against {gate}")
    reason = "; ".join(filter(None, doubts))
    pins = [pin for name in involved for pin in environment.pins_of(name)]
    return Finding(patch, not reason, reason, pins, _nearest_fixes(gate, involved, exposed))


def _ranges(gate: Gate, package: str) -> list[Range]:
    return [one for ranges in gate.alternatives for one in ranges if one.package == package]


def _edges(gate: Gate, package: str) -> list[str]:
    bounds = ((one.since, one.fixed, one.open_through) for one in _ranges(gate, package))
    return list(filter(None, itertools.chain.from_iterable(bounds)))


def _involved(gate: Gate, stacks: Sequence[Versions]) -> list[str]:
    """The packages of the alternatives that may hold, or of one that surely does."""
    alternatives = [Gate((ranges,)) for ranges in gate.alternatives]
    sure = [a for a in alternatives if all(a.place(s) is Placement.INSIDE for s in stacks)]
    live = [a for a in alternatives if any(a.place(s) is not Placement.OUTSIDE for s in stacks)]
    return list(dict.fromkeys(name for one in sure[:1] or live for name in one.packages))


def _doubt(package: str, environment: Environment) -> str:
    if not environment.pins_of(package):
        return f"{package} is not listed"
    if not environment.installs(package):
        return f"{package} is constrained but not required"
    return "" if environment.is_pinned(package) else f"{package} is not pinned to a release"


def _nearest_fixes(
    gate: Gate, packages: Sequence[str], stacks: Sequence[Versions]
) -> dict[str, str]:
    fixes = {}
    for package in packages:
        builds = filter(None, (parse(stack[package] or "") for stack in stacks))
        newest = max((build.release for build in builds), default=())
        for fixed in sorted(
            filter(None, (r.fixed for r in _ranges(gate, package))), key=release_of
        ):
            upgraded = (gate.place({**stack, package: fixed}) for stack in stacks)
            if release_of(fixed) >= newest and max(upgraded) is Placement.OUTSIDE:
                fixes[package] = fixed
                break
    return fixes

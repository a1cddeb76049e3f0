"""Hold the pins to each patch's gate."""

from __future__ import annotations

import itertools
from typing import NamedTuple, Sequence

from trainfix.audit.environment import Environment
from trainfix.audit.pin import Pin
from trainfix.core.gate import Gate, Placement, Range, Versions, parse, release_of


class Exposure(NamedTuple):
    """How a set of pins stands to a gate that it is, or may be, inside."""

    certain: bool  # affected, where False means that it may be
    reason: str  # why it is not certain
    pins: Sequence[Pin]
    fixed_in: dict[str, str]  # upgrading any one of these packages this far ends the bug
    needs_evidence: bool  # the version alone does not show that a patch would be installed


def untested(gate: Gate, environment: Environment) -> list[Exposure]:
    """Where the releases are older than any that the patch was tested on."""
    if not gate.untested.alternatives or exposures(gate, [environment]):
        return []
    return exposures(gate.untested, [environment])


def exposures(gate: Gate, environments: Sequence[Environment]) -> list[Exposure]:
    return list(filter(None, (_exposure(gate, environment) for environment in environments)))


def _exposure(gate: Gate, environment: Environment) -> Exposure | None:
    if not (environment.pins_of(gate.packages[0]) or environment.installs(gate.packages[0])):
        return None
    choices = [environment.versions(name, edges_of(gate, name)) for name in gate.packages]
    stacks = [dict(zip(gate.packages, versions)) for versions in itertools.product(*choices)]
    exposed = [stack for stack in stacks if gate.place(stack) is not Placement.OUTSIDE]
    if not exposed:
        return None
    involved = _involved(gate, exposed)
    is_throughout = all(gate.place(stack) is Placement.INSIDE for stack in stacks)
    doubts = [_doubt(name, environment, is_throughout) for name in involved]
    if not any(doubts) and len(exposed) < len(stacks):
        doubts.append("it depends on which of these pins is installed")
    unplaced = any(gate.place(stack) is Placement.UNSURE for stack in exposed)
    if not any(doubts) and unplaced:
        doubts.append(f"the version alone does not place it against {gate}")
    reason = "; ".join(filter(None, doubts))
    pins = [pin for name in involved for pin in environment.pins_of(name)]
    return Exposure(not reason, reason, pins, _nearest_fixes(gate, involved, exposed), unplaced)


def _ranges(gate: Gate, package: str) -> list[Range]:
    return [span for ranges in gate.alternatives for span in ranges if span.package == package]


def edges_of(gate: Gate, package: str) -> list[str]:
    bounds = ((span.since, span.fixed, span.open_through) for span in _ranges(gate, package))
    return list(filter(None, itertools.chain.from_iterable(bounds)))


def _involved(gate: Gate, stacks: Sequence[Versions]) -> list[str]:
    """The packages of the alternatives that may hold, or of one that surely does."""
    alternatives = [Gate((ranges,)) for ranges in gate.alternatives]
    sure = [a for a in alternatives if all(a.place(s) is Placement.INSIDE for s in stacks)]
    live = [a for a in alternatives if any(a.place(s) is not Placement.OUTSIDE for s in stacks)]
    return list(dict.fromkeys(name for gate in sure[:1] or live for name in gate.packages))


def _doubt(package: str, environment: Environment, is_throughout: bool) -> str:
    """is_throughout: every release that the pins allow has the bug."""
    if not environment.pins_of(package):
        return f"{package} is not listed"
    if not environment.installs(package):
        return f"{package} is constrained but not required"
    is_a_release = not any(pin.source for pin in environment.pins_of(package))
    if environment.is_pinned(package) or (is_throughout and is_a_release):
        return ""
    return f"{package} is not pinned to a release"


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

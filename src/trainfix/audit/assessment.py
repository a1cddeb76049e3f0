"""All that an audit finds, in the order of its importance, and what of it fails the audit."""

from __future__ import annotations

from typing import AbstractSet, Callable, NamedTuple, Sequence

from trainfix.audit import exposure
from trainfix.audit.environment import Environment, environments
from trainfix.audit.exposure import Exposure
from trainfix.audit.files import Reading
from trainfix.audit.pin import Gap, Pin, package_key
from trainfix.core.bug import SYMPTOMS, Fault
from trainfix.core.conditions import Conditions, Trait
from trainfix.core.declaration import Patch


class Options(NamedTuple):
    lacking: Trait  # what the job's configuration rules out
    ignored: AbstractSet[str]
    is_selected: Callable[[Patch], bool]
    forced: AbstractSet[str]


class Assessed(NamedTuple):
    """A patch's bug, or a fault with no patch, that the pins have or may have."""

    declared: Patch | Fault
    exposure: Exposure
    untested: bool  # the release is older than any that the patch was run on
    selected: bool
    covered: bool  # a selected patch will be installed if the bug is there
    set_aside: str  # why it does not count
    open_ended: bool  # nothing limits its library's version, so every bug of that is possible

    @property
    def symptom(self) -> str:
        return self.declared.symptom

    @property
    def setup(self) -> Conditions:
        own = package_key(self.declared.library)
        pinned = [pin.version for pin in self.exposure.pins if pin.package == own]
        return self.declared.meets.on(pinned[0] if len(pinned) == 1 else None)

    @property
    def certain(self) -> bool:
        return self.exposure.certain and not self.untested


class Assessment:
    def __init__(
        self, readings: Sequence[Reading], every: Sequence[Patch | Fault], options: Options
    ) -> None:
        self.options = options
        audited = environments([reading.pins for reading in readings])
        self.libraries = sorted({bug.affects.packages[0] for bug in every}, key=str.lower)
        bugs = [bug for environment in audited for bug in self._bugs_of(environment, every)]
        self.bugs = sorted(bugs, key=_importance)
        self.gaps: list[Gap] = list(
            dict.fromkeys(gap for reading in readings for gap in reading.gaps)
        )
        self.packages = len(
            {p.package for reading in readings for p in reading.pins if not p.absent}
        )
        installed = [
            (environment, it)
            for environment in audited
            for it in self.libraries
            if environment.installs(it)
        ]
        self.installed = [name for _, name in installed]
        loose = [
            (environment, name)
            for environment, name in installed
            if not environment.is_pinned(name)
        ]
        self.unlisted = list(
            dict.fromkeys(name for environment, name in loose if not environment.pins_of(name))
        )
        self.unpinned = [
            pin
            for environment, name in loose
            for pin in environment.pins_of(name) or [_brought(environment, name)]
        ]

    def fails(self, only_uncovered: bool) -> bool:
        counted = (bug for bug in self.bugs if not bug.set_aside)
        names = [*(gap.name for gap in self.gaps), *(pin.name for pin in self.unpinned)]
        unknown = not all(map(self.ignores, names))
        return unknown or any(not (only_uncovered and bug.covered) for bug in counted)

    def ignores(self, name: str) -> bool:
        return package_key(name) in map(package_key, self.options.ignored)

    def _bugs_of(self, environment: Environment, every: Sequence[Patch | Fault]) -> list[Assessed]:
        found = {bug.id: exposure.exposures(bug.affects, [environment]) for bug in every}
        patches = {bug.id: bug for bug in every if isinstance(bug, Patch)}
        old = {
            patch.id: exposure.untested(patch.affects, environment) for patch in patches.values()
        }
        old = {patch_id: exposures for patch_id, exposures in old.items() if exposures}
        held = self._held_back({patches[name]: found[name][0] for name in patches if found[name]})
        bugs = []
        for declared in every:
            library = declared.affects.packages[0]
            limited = any(pin.specifier or pin.constraint for pin in environment.pins_of(library))
            selected = isinstance(declared, Patch) and self.options.is_selected(declared)
            for it in found[declared.id] or old.get(declared.id, []):
                untested = declared.id in old
                works = declared.id in self.options.forced if untested else declared.id not in held
                aside = self._why_set_aside(declared)
                bugs.append(
                    Assessed(
                        declared, it, untested, selected, selected and works, aside, not limited
                    )
                )
        return bugs

    def _held_back(self, due: dict[Patch, Exposure]) -> set[str]:
        """The patches that may not be installed. One that needs such a patch fails too."""
        held: set[str] = set()
        newly = {
            patch.id
            for patch, exposed in due.items()
            if not self.options.is_selected(patch)
            or (exposed.needs_evidence and patch.id not in self.options.forced)
        }
        while newly:
            held |= newly
            newly = {patch.id for patch in due if held.intersection(patch.needs)} - held
        return held

    def _why_set_aside(self, declared: Patch | Fault) -> str:
        if self.ignores(declared.id):
            return "ignored"
        unmet = declared.meets.unmet(self.options.lacking)
        return f"needs {unmet}" if unmet else ""


def _brought(environment: Environment, library: str) -> Pin:
    bringer = environment.bringer(library)
    extras = f"[{','.join(bringer.extras)}]" if bringer.extras else ""
    return Pin(library, "", f"brought in by {bringer.name}{extras}, {bringer.where}")


def _importance(bug: Assessed) -> tuple[int, bool, int, str]:
    return SYMPTOMS.index(bug.symptom), not bug.certain, bug.setup.rarity, bug.declared.id

"""The versions that each package may end up with, given a set of pins."""

from __future__ import annotations

import collections
import itertools
import re
from typing import Iterable, Sequence

from packaging.version import Version

from trainfix.audit.dependencies import bounds_on, brought_in
from trainfix.audit.pin import Pin, package_key
from trainfix.core.gate import parse

_NUMBER = re.compile(r"\d+(?:\.\d+)*")


class Environment:
    def __init__(self, pins: Iterable[Pin]) -> None:
        self._pins: dict[str, list[Pin]] = collections.defaultdict(list)
        absent, required = set(), []
        for pin in pins:
            if pin.absent:
                absent.add(pin.package)
            else:
                self._pins[pin.package].append(pin)
                required += [] if pin.constraint else [pin]
        self._bringers = brought_in(required, absent)
        self._installed = {*self._bringers, *(pin.package for pin in required)}

    def bringer(self, package: str) -> Pin:
        """The pin that installs a package which is not listed."""
        return self._bringers[package_key(package)]

    def pins_of(self, package: str) -> list[Pin]:
        distinct = {str(pin): pin for pin in reversed(self._pins.get(package_key(package), []))}
        return list(distinct.values())[::-1]

    def installs(self, package: str) -> bool:
        return package_key(package) in self._installed

    def is_pinned(self, package: str) -> bool:
        """Whether it comes to a release, or to one of a few, whichever markers hold."""
        return all(_release(case) for case in self._cases(package))

    def versions(self, package: str, edges: Sequence[str]) -> list[str | None]:
        """What it may be, with None for absent. A range gives its versions around `edges`."""
        versions: list[str | None] = [] if self.installs(package) else [None]
        if self.pins_of(package) or self.installs(package):
            for case in self._cases(package):
                exact = [pin.version for pin in case if pin.version]
                # pip keeps to the others' bounds, unless a pin leaves it no way to.
                versions += (
                    exact
                    or _samples([*case, *bounds_on(package, self.versions)], edges)
                    or _samples(case, edges)
                )
        return list(dict.fromkeys(versions))

    def _cases(self, package: str) -> list[list[Pin]]:
        """The sets of pins that may hold together. Markers and groups may each hold or not."""
        always, optional = [], collections.defaultdict(list)
        for pin in dict.fromkeys(self._pins.get(package_key(package), [])):
            if pin.marker or pin.group:
                optional[pin.marker, pin.group].append(pin)
            else:
                always.append(pin)
        cases = [always + pins for pins in optional.values()]
        asked = [pin for case in cases for pin in case if not pin.constraint]
        only_optional = asked and all(pin.marker or pin.group for pin in asked)
        return [*cases, always] if not cases or (always and not only_optional) else cases


def environments(files: Sequence[Sequence[Pin]]) -> list[Environment]:
    """The files together, as pip reads several. Files that contradict each other stand alone."""
    pinned = []
    for file in files:
        versions = collections.defaultdict(set)
        for pin in file:
            if pin.version:
                versions[pin.package].add(parse(pin.version))
        pinned.append(versions)
    for first, other in itertools.combinations(pinned, 2):
        if any(first[key].isdisjoint(other[key]) for key in first.keys() & other.keys()):
            return [Environment(file) for file in files]
    return [Environment(pin for file in files for pin in file)]


def _release(case: Sequence[Pin]) -> bool:
    return any(pin.version for pin in case) and not any(pin.source for pin in case)


def _samples(case: Sequence[Pin], edges: Sequence[str]) -> list[str]:
    bounds = {"0", *edges, *(number for pin in case for number in _NUMBER.findall(pin.specifier))}
    candidates = set()
    for bound in bounds:
        *start, last = map(int, bound.split("."))
        just_above = ".".join([*bound.split("."), "0", "0", "0"][:4]) + ".1"
        candidates.update([bound, just_above, ".".join(map(str, [*start, last + 1]))])
    ranges = [pin.allowed() for pin in case]
    allowed = [
        candidate
        for candidate in candidates
        if parse(candidate) and all(candidate in each for each in ranges)
    ]
    return sorted(allowed, key=Version)

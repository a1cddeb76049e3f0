"""Version gates: which releases, of which packages together, have a bug."""

from __future__ import annotations

import enum
import functools
import re
from typing import Mapping, NamedTuple, Optional, Tuple

from trainfix.core import locate
from trainfix.core.edges import Edge

Release = Tuple[int, ...]
# A package's version as it names itself: None if it is absent, "" if it names none.
Versions = Mapping[str, Optional[str]]

# Local labels of builds from a checkout: +3f2a9c1, +g3f2a9c1, +git3f2a9c1, +unknown.
_CHECKOUT = re.compile(r"(^|\.)((g|git)?(?!20\d{6}(\.|$))[0-9a-f]{7,40}|git\w*|unknown)(\.|$)")


class Placement(enum.IntEnum):
    """Ordered so that min() is "and" and max() is "or"."""

    OUTSIDE = 0
    UNSURE = 1
    INSIDE = 2


class Build(NamedTuple):
    release: Release
    # A pre-release or a checkout carries a release's number without being its code.
    approximate: bool


@functools.lru_cache(maxsize=256)  # every patch asks about the same few versions
def parse(version: str) -> Build | None:
    from packaging.version import InvalidVersion, Version

    try:
        parsed = Version(version)
    except InvalidVersion:
        return None
    release = _trimmed(parsed.release)
    if not release:  # 0.0.0 is what a checkout says when it does not know
        return None
    return Build(release, parsed.is_prerelease or bool(_CHECKOUT.search(parsed.local or "")))


@functools.lru_cache(maxsize=256)
def release_of(bound: str) -> Release:
    return _trimmed(tuple(int(part) for part in bound.split(".")))


def _trimmed(release: Release) -> Release:
    return _trimmed(release[:-1]) if release[-1:] == (0,) else release


class Range(NamedTuple):
    """The releases of one package from `since` up to, and not including, `fixed`."""

    package: str
    since: str | None
    fixed: str | None
    open_through: str | None
    untested_since: str | None = None

    def covers(self, release: Release) -> bool:
        started = self.since is None or release >= release_of(self.since)
        return started and (self.fixed is None or release < release_of(self.fixed))

    def place(self, version: str | None) -> Placement:
        if version is None:
            return Placement.OUTSIDE
        edges = [release_of(edge) for edge in (self.since, self.fixed) if edge]
        build = parse(version)
        if build is None:
            return Placement.UNSURE if edges or self.open_through else Placement.INSIDE
        if build.approximate and build.release in edges:
            return Placement.UNSURE
        if not self.covers(build.release):
            return Placement.OUTSIDE
        if self.open_through and build.release > release_of(self.open_through):
            return Placement.UNSURE
        return Placement.INSIDE

    def holds_here(self, version: str | None) -> bool | None:
        """For the installed version, whose source is asked where its number leaves doubt."""
        if version is None:
            return False
        started = self._has_reached(self.since, version) if self.since else True
        ended = self._has_reached(self.fixed, version) if self.fixed else False
        if started is False or ended:
            return False
        return None if started is None or ended is None else True

    def _has_reached(self, bound: str, version: str) -> bool | None:
        build, release = parse(version), release_of(bound)
        by_number = build is None or build.release >= release
        # A checkout's number may lag behind its code, but is never a whole release ahead of it.
        if not release or (build and (not build.approximate or build.release > release)):
            return by_number
        if not isinstance(bound, Edge):
            return None if by_number else False
        return bound.is_in_source(self.package) if bound.changes else by_number

    def __str__(self) -> str:
        bounds = [f">={self.since}"] if self.since and release_of(self.since) else []
        bounds += [f"<{self.fixed}"] if self.fixed else []
        bounds += [f"<={self.open_through} (not fixed upstream)"] if self.open_through else []
        return self.package + ",".join(bounds)


class Gate:
    """Ranges joined by & and |, kept as alternatives whose ranges must all hold."""

    def __init__(self, alternatives: tuple[tuple[Range, ...], ...]) -> None:
        self.alternatives = alternatives
        self._answers: dict[tuple[str | None, ...], bool | None] = {}  # fixes ask as they run

    def __and__(self, other: Gate) -> Gate:
        return Gate(tuple(a + b for a in self.alternatives for b in other.alternatives))

    def __or__(self, other: Gate) -> Gate:
        return Gate(self.alternatives + other.alternatives)

    @property
    def packages(self) -> list[str]:
        return list(dict.fromkeys(span.package for ranges in self.alternatives for span in ranges))

    def place(self, versions: Versions) -> Placement:
        each = (min(r.place(versions[r.package]) for r in ranges) for ranges in self.alternatives)
        return max(each, default=Placement.OUTSIDE)

    @property
    def untested(self) -> Gate:
        """The releases before this gate's start that have the code, and were never run."""
        return Gate(
            tuple(
                tuple(
                    Range(span.package, span.untested_since, span.since, None)
                    if span is cut
                    else span
                    for span in ranges
                )
                for ranges in self.alternatives
                for cut in ranges
                if cut.untested_since
            )
        )

    def is_untested(self, versions: Versions) -> bool:
        """Whether these versions are outside only because no reproducer was run that far back."""
        outside = Placement.OUTSIDE
        return self.place(versions) is outside and self.untested.place(versions) is not outside

    def covers(self, versions: Versions) -> bool:
        """By release number alone. A build with no readable version counts as the newest."""

        def holds(span: Range) -> bool:
            version = versions[span.package]
            if version is None:
                return False
            build = parse(version)
            return span.covers(build.release) if build else span.fixed is None

        return any(all(map(holds, ranges)) for ranges in self.alternatives)

    def holds_here(self) -> bool | None:
        """None for a build whose number and source both leave that in doubt."""
        versions = locate.versions(self.packages)
        key = tuple(versions.values())
        if key not in self._answers:
            each = [{r.holds_here(versions[r.package]) for r in rs} for rs in self.alternatives]
            possible = [answers for answers in each if False not in answers]
            sure = any(None not in answers for answers in possible)
            self._answers[key] = sure if sure or not possible else None
        return self._answers[key]

    def covers_installed(self) -> bool:
        """In doubt, the number decides. Then only `force` installs a patch that asks this."""
        holds = self.holds_here()
        return self.covers(locate.versions(self.packages)) if holds is None else holds

    def __str__(self) -> str:
        return ", or ".join(" with ".join(map(str, ranges)) for ranges in self.alternatives)


def releases(
    package: str,
    *,
    since: str | None = None,
    fixed: str | None = None,
    open_through: str | None = None,
    untested_since: str | None = None,
) -> Gate:
    """The releases of `package`, by its import name, from `since` and before `fixed`.

    For a bug that upstream has not fixed, give `open_through`, the newest release seen to have
    it. Later releases are then patched only on evidence.

    Where `since` is only the oldest release that was run, give `untested_since`, the first that has
    the code at all ("0" for every one). Those between are left alone, and reported as not tested.

    A bound may be an `Edge`, which says what that release changed in the source.
    """
    if fixed and open_through:
        raise ValueError(f"{package}: a bug is either fixed or open, not both")
    for bound in (since, fixed, open_through, untested_since):
        if bound is not None and not re.fullmatch(r"\d+(\.\d+)*", bound):
            raise ValueError(f"{package}: {bound!r} is not a release number such as 1.12.0")
    if since and fixed and release_of(since) >= release_of(fixed):
        raise ValueError(f"{package}: no release is from {since} and before {fixed}")
    if untested_since and not (since and release_of(untested_since) < release_of(since)):
        raise ValueError(f"{package}: untested_since={untested_since!r} needs a later `since`")
    return Gate(((Range(package, since, fixed, open_through, untested_since),),))

"""Put one patch's conclusions into words, for the catalogue."""

from __future__ import annotations

import itertools
from typing import Iterator, Sequence

from packaging.version import Version

from tools.evidence.records import SHOWS_NOTHING, Record
from tools.results import in_release_order
from tools.stacks.environment import GPUS, Environment
from trainfix.repros.kit.outcome import CUDA
from trainfix.repros.kit.proof import ABSENT, CURED, NO_CONTROL, UNAFFECTED, Conclusion

ORDER = (CURED, UNAFFECTED, ABSENT)


def lines(record: Record) -> Iterator[str]:
    """A line for each outcome, with the releases that gave it."""
    groups: dict[tuple[int, str], list[Environment]] = {}
    for where, conclusion in record.conclusions.items():
        # There the reproducer cannot run, or its stand-in for hardware hides the bug.
        untested = record.patch.affects.is_untested(record.versions(where))
        if not (untested and conclusion.verdict in (UNAFFECTED, *SHOWS_NOTHING)):
            rank = ORDER.index(conclusion.verdict) if conclusion.verdict in ORDER else len(ORDER)
            on = " on simulated GPUs" * (where.standin == GPUS and CUDA in conclusion.devices)
            groups.setdefault((rank, _label(conclusion, on)), []).append(where)
    for (_, label), places in sorted(groups.items()):
        yield f"{label}: {_releases(record, places)}"


def unreached_ends(record: Record) -> list[str]:
    """The bounds in its gate that name a release on which no case ran."""
    shown = [
        where for where, found in record.conclusions.items() if found.verdict not in SHOWS_NOTHING
    ]
    bounds = {
        (span.package, bound)
        for span in itertools.chain(*record.patch.affects.alternatives)
        for bound in (span.since, span.fixed, span.open_through)
        if bound
    }
    return [
        f"{package} {bound}"
        for package, bound in sorted(bounds)
        if not any(f"{record.versions(where)[package]}.".startswith(f"{bound}.") for where in shown)
    ]


def _label(conclusion: Conclusion, on: str) -> str:
    if conclusion.verdict in SHOWS_NOTHING:
        return f"*{conclusion.verdict}*"
    faults = " or ".join(conclusion.unpatched)
    label = f"*{faults}, and {conclusion.verdict}*" if faults else f"*{conclusion.verdict}*"
    no_control = ", with no healthy run to compare" * (conclusion.detail == NO_CONTROL)
    return f"{label}{on}{no_control}"


def _releases(record: Record, places: Sequence[Environment]) -> str:
    library, *neighbours = record.patch.affects.packages
    by_neighbours: dict[str, set[Version]] = {}
    for versions in map(record.versions, places):
        beside = " and ".join(f"{name} {versions[name]}" for name in neighbours if versions[name])
        by_neighbours.setdefault(beside, set()).add(Version(versions[library] or "0"))
    return "; ".join(
        ", ".join(_spans(record, by_neighbours[beside])) + (beside and f" with {beside}")
        for beside in sorted(by_neighbours, key=in_release_order)
    )


def _spans(record: Record, releases: set[Version]) -> Iterator[str]:
    """A span stands only where every release in it is among those given."""
    published = sorted({*map(Version, record.releases.published), *releases})
    for is_given, run in itertools.groupby(published, key=releases.__contains__):
        first, *rest = run
        if is_given:
            yield f"{first} to {rest[-1]}" if rest else str(first)

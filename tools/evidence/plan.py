"""Where a patch is run: at its gate's edges, on samples, and wherever an edge may still lie."""

from __future__ import annotations

import itertools

from packaging.version import Version

from tools.evidence.records import SHOWS_NOTHING, Record
from tools.stacks.environment import Environment
from trainfix.repros.kit.judge import UNAFFECTED, UNSEEN


def at_edges(record: Record) -> list[Environment]:
    """Those that the record names, both sides of each bound, and the newest if the bug is open."""
    releases = record.releases.runnable
    ranges = itertools.chain(*record.patch.affects.alternatives)
    own = [span for span in ranges if span.package == record.patch.library]
    sides = []
    for bound in filter(None, (bound for span in own for bound in (span.since, span.fixed))):
        first = sum(Version(release) < Version(bound) for release in releases)
        sides += releases[max(first - 1, 0) : first + 1]
    sides += releases[-1:] if any(span.open_through for span in own) else []
    return [*record.ci, *record.also, *map(record.environment, sides)]


def usual(record: Record) -> list[Environment]:
    return [*at_edges(record), *map(record.environment, record.releases.samples)]


def everywhere(record: Record) -> list[Environment]:
    return [*at_edges(record), *map(record.environment, record.releases.runnable)]


def midpoints(record: Record) -> list[Environment]:
    """Between two runs of which only one shows the bug, the middle release of those not yet run."""
    releases, found = record.releases.runnable, []
    for before, after in _changes(record):
        between = map(record.environment, releases[releases.index(before) : releases.index(after)])
        left = [where for where in between if where not in record.findings]
        found += left[len(left) // 2 :][:1]
    return found


def edges_seen(record: Record) -> str:
    shows = _shows_the_bug(record)
    starts = [*list(shows)[:1], *(after for _, after in _changes(record))]
    return ", ".join(f"{'there' if shows[start] else 'absent'} from {start}" for start in starts)


def _changes(record: Record) -> list[tuple[str, str]]:
    shows = _shows_the_bug(record)
    return [
        (release, other)
        for release, other in itertools.pairwise(shows)
        if shows[release] != shows[other]
    ]


def _shows_the_bug(record: Record) -> dict[str, bool]:
    """By release, oldest first, for those whose run can tell."""
    runs = (
        (release, record.findings.get(record.environment(release)))
        for release in record.releases.runnable
    )
    return {
        release: finding.verdict not in (UNAFFECTED, UNSEEN)
        for release, finding in runs
        if finding and finding.verdict not in SHOWS_NOTHING
    }

"""Where a patch is run: at its gate's edges, on samples, and wherever an edge may still lie."""

from __future__ import annotations

import itertools

from packaging.version import Version

from tools.evidence.records import SHOWS_NOTHING, Record
from tools.stacks.environment import GPUS, Environment
from trainfix.core.gate import Placement
from trainfix.patches._changes import Row
from trainfix.repros.kit.proof import ABSENT, UNAFFECTED, UNSEEN


def at_edges(record: Record) -> list[Environment]:
    """Both sides of each bound, the newest if the bug is open, and a run on simulated GPUs."""
    places = _named_or_at_a_bound(record)
    return [*places, *_on_gpus(record, places)]


def on_gpus(record: Record) -> list[Environment]:
    """An affected release with simulated GPUs, if one runs on a torch that can take them."""
    return _on_gpus(record, _named_or_at_a_bound(record))


def _on_gpus(record: Record, places: list[Environment]) -> list[Environment]:
    affected = [where for where in places if record.placement(where) is Placement.INSIDE]
    named = [where for where in affected if where.standin == GPUS]
    return (named or list(filter(None, map(Environment.on_gpus, affected))))[:1]


def _named_or_at_a_bound(record: Record) -> list[Environment]:
    releases = record.releases.runnable
    ranges = itertools.chain(*record.patch.affects.alternatives)
    own = [span for span in ranges if span.package == record.patch.library]
    sides = []
    for bound in filter(None, (bound for span in own for bound in (span.since, span.fixed))):
        first = sum(Version(release) < Version(bound) for release in releases)
        sides += releases[max(first - 1, 0) : first + 1]
    sides += releases[-1:] if any(span.open_through for span in own) else []
    sides += [
        release for row in getattr(record.patch, "rows", ()) for release in sides_of(record, row)
    ]
    return [*record.ci, *record.also, *map(record.environment, dict.fromkeys(sides))]


def sides_of(record: Record, row: Row) -> list[str]:
    """The releases around each edge of a row.

    The last release of a series stands for it, so that a table's rows share their runs.
    """
    releases, sides = record.releases.runnable, []
    ranges = itertools.chain(*row.when.alternatives) if row.when else ()
    own = [span for span in ranges if span.package == record.patch.library]
    for bound in (Version(bound) for span in own for bound in (span.since, span.fixed) if bound):
        after = [release for release in releases if Version(release) >= bound]
        series = Version(after[0]).release[:2] if after else None
        sides += [release for release in releases if release not in after][-1:]
        sides += [release for release in after if Version(release).release[:2] == series][-1:]
    return sides


def usual(record: Record) -> list[Environment]:
    return [*at_edges(record), *map(record.environment, record.releases.samples)]


def everywhere(record: Record) -> list[Environment]:
    return [*at_edges(record), *map(record.environment, record.releases.runnable)]


def midpoints(record: Record) -> list[Environment]:
    """Between two runs of which only one shows the bug, the middle release of those not yet run."""
    releases, found = record.releases.runnable, []
    for before, after in _changes(record):
        between = map(record.environment, releases[releases.index(before) : releases.index(after)])
        left = [where for where in between if where not in record.conclusions]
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
        (release, record.conclusions.get(record.environment(release)))
        for release in record.releases.runnable
    )
    return {
        release: conclusion.verdict not in (UNAFFECTED, ABSENT, UNSEEN)
        for release, conclusion in runs
        if conclusion and conclusion.verdict not in SHOWS_NOTHING
    }

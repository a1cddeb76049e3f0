"""The report that apply(), status() and revert() return."""

from __future__ import annotations

import sys

from trainfix.core.index import require_among

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Collection, Iterator

    from trainfix.core.index import Index

APPLIED = "applied"
PENDING = "pending"
NOT_NEEDED = "not-needed"
NOT_TESTED = "not-tested"
OFF = "off"
UNVERIFIED = "unverified"
FAILED = "failed"
PROBLEMS = (FAILED, UNVERIFIED)
BY_IMPORTANCE = (FAILED, UNVERIFIED, APPLIED, PENDING, NOT_TESTED, OFF, NOT_NEEDED)


class Entry:
    """One patch's state, the reason for it, and whether this run has met its bug."""

    __slots__ = ("id", "reason", "state", "triggered")

    def __init__(self, id: str, state: str, reason: str, triggered: bool = False) -> None:
        self.id, self.state, self.reason, self.triggered = id, state, reason, triggered

    def __reduce__(self) -> tuple[type[Entry], tuple[str, str, str, bool]]:
        return Entry, (self.id, self.state, self.reason, self.triggered)

    def __str__(self) -> str:
        return f"{self.id} is {self.state}: {self.reason}"

    def __repr__(self) -> str:
        return f"Entry({self.id!r}, {self.state!r}, {self.reason!r}, triggered={self.triggered})"


class Report:
    """Every patch at one moment. Prints as a table, iterates over entries, indexes by id."""

    def __init__(self, index: Index, entry_of: Callable[[str], Entry]) -> None:
        self._ids: Collection[str] = index.libraries
        self._describe: Callable[[], dict[str, Any]] = lambda: _describe(index, self)
        # Entries are worked out when read: most callers of apply() never read one.
        self._entry_of = entry_of
        self._entries: dict[str, Entry] = {}

    def to_dict(self) -> dict[str, Any]:
        """For JSON: the versions of trainfix, Python and the packages, and each entry."""
        return self._describe()

    def __reduce__(self) -> tuple[type[Report], tuple[dict[str, Any]]]:
        return StoredReport, (self.to_dict(),)

    def __getitem__(self, patch_id: str) -> Entry:
        if patch_id not in self._entries:
            require_among([patch_id], self._ids)
            self._entries[patch_id] = self._entry_of(patch_id)
        return self._entries[patch_id]

    def __contains__(self, patch_id: object) -> bool:
        return patch_id in self._ids

    def __len__(self) -> int:
        return len(self._ids)

    def __iter__(self) -> Iterator[Entry]:
        """The entries that matter most come first."""
        entries = [self[patch_id] for patch_id in sorted(self._ids)]
        return iter(sorted(entries, key=lambda entry: BY_IMPORTANCE.index(entry.state)))

    def __repr__(self) -> str:
        rows = [("patch", "state", "triggered", "reason")]
        rows += [(e.id, e.state, "yes" if e.triggered else "no", e.reason) for e in self]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:{width}}  {b:10}  {c:9}  {d}" for a, b, c, d in rows)


class StoredReport(Report):
    """A report out of a pickle. It needs none of the patches or libraries that it speaks of."""

    def __init__(self, described: dict[str, Any]) -> None:
        import copy

        self._ids = self._entries = {
            patch["id"]: Entry(patch["id"], patch["state"], patch["reason"], patch["triggered"])
            for patch in described["patches"]
        }
        self._describe = lambda: copy.deepcopy(described)


def _describe(index: Index, report: Report) -> dict[str, Any]:
    from trainfix import __version__
    from trainfix.core import locate

    patches = index.loadable()
    packages = {name for patch in patches for name in patch.affects.packages}
    correcting = {patch.id for patch in patches if patch.changes_results}
    return {
        "trainfix": __version__,
        "python": sys.version.split()[0],
        "versions": locate.versions(sorted(packages, key=str.lower)),
        "patches": [
            {
                "id": entry.id,
                "state": entry.state,
                "reason": entry.reason,
                "triggered": entry.triggered,
                "changes_results": entry.id in correcting,
            }
            for entry in report
        ],
    }

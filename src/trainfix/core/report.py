"""The report that apply(), status() and revert() return."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Callable, Iterator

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

    def __str__(self) -> str:
        return f"{self.id} is {self.state}: {self.reason}"

    def __repr__(self) -> str:
        return f"Entry({self.id!r}, {self.state!r}, {self.reason!r}, triggered={self.triggered})"


class Report:
    """Every patch at one moment. Prints as a table, iterates over entries, indexes by id."""

    def __init__(self, index: Index, entry_of: Callable[[str], Entry]) -> None:
        self._index = index
        # Entries are worked out when read: most callers of apply() never read one.
        self._entry_of = entry_of
        self._entries: dict[str, Entry] = {}

    def __getitem__(self, patch_id: str) -> Entry:
        if patch_id not in self._entries:
            self._index.require([patch_id])
            self._entries[patch_id] = self._entry_of(patch_id)
        return self._entries[patch_id]

    def __contains__(self, patch_id: object) -> bool:
        return patch_id in self._index.libraries

    def __len__(self) -> int:
        return len(self._index.libraries)

    def __iter__(self) -> Iterator[Entry]:
        """The entries that matter most come first."""
        entries = [self[patch_id] for patch_id in self._index.ids]
        return iter(sorted(entries, key=lambda entry: BY_IMPORTANCE.index(entry.state)))

    def __repr__(self) -> str:
        rows = [("patch", "state", "triggered", "reason")]
        rows += [(e.id, e.state, "yes" if e.triggered else "no", e.reason) for e in self]
        width = max(len(row[0]) for row in rows)
        return "\n".join(f"{a:{width}}  {b:10}  {c:9}  {d}" for a, b, c, d in rows)

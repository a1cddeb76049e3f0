"""Find where two ranks' collectives part, and say so."""

from __future__ import annotations

from typing import NamedTuple, Sequence, Tuple

Event = Tuple[str, Sequence[str]]  # what a collective does, and the parameters in it, in order
GATHERS, REDUCES = "gathers", "reduces the gradients of"
STEP: Event = ("takes its optimizer step", ())
MOST_NAMES = 20


class History(NamedTuple):
    rank: int
    length: int  # of the rank's whole sequence
    latest: Sequence[Event]


def between(first: History, other: History) -> str | None:
    """The first difference in the part that both hold."""
    first, other = sorted((first, other))
    start = max(each.length - len(each.latest) for each in (first, other))
    ours, theirs = (
        each.latest[start - each.length + len(each.latest) :] for each in (first, other)
    )
    for (does, names), (also_does, others) in zip(ours, theirs):
        if does == also_does and list(names) == list(others):
            continue
        if does != also_does or (set(names) - set(others) and set(others) - set(names)):
            shared = set(names) & set(others) if does == also_does else set()
            here, there = (
                _listed([n for n in each if n not in shared]) for each in (names, others)
            )
            return f"rank {first.rank} {does}{here}, where rank {other.rank} {also_does}{there}"
        extra = set(names) ^ set(others)
        if extra:
            having, lacking = (first, other) if extra <= set(names) else (other, first)
            listed = _listed(sorted(extra))
            return f"rank {having.rank} {does}{listed}, where rank {lacking.rank} does not"
        moved = _listed([name for name, its in zip(names, others) if name != its])
        return f"rank {first.rank} {does}{moved} in another order than rank {other.rank}"
    return None


def _listed(names: list[str]) -> str:
    more = len(names) - MOST_NAMES
    listed = ", ".join(names[:MOST_NAMES]) + (f" and {more} more" if more > 0 else "")
    return f" {listed}" if names else ""

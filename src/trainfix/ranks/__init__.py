"""Checks that all the ranks of a job run the same patches on the same versions."""

from __future__ import annotations

import itertools

from trainfix.core.errors import TrainfixError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Iterable


class RanksError(TrainfixError, RuntimeError):
    """The ranks differ, or could not all be compared."""


def name_ranks(ranks: Iterable[int]) -> str:
    """Such as "rank 2" or "ranks 0, 1, 3-63"."""
    words: list[str] = []
    for _, pairs in itertools.groupby(enumerate(ranks), key=lambda pair: pair[1] - pair[0]):
        run = [str(rank) for _, rank in pairs]
        words += run if len(run) < 3 else [f"{run[0]}-{run[-1]}"]
    listed = ", ".join(words)
    return f"rank {listed}" if listed.isdigit() else f"ranks {listed}"

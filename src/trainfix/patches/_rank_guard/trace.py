"""The collectives that this rank has made with one set of ranks."""

from __future__ import annotations

import collections
import itertools
import threading
import zlib
from typing import Any, Callable

from trainfix.patches._rank_guard import difference
from trainfix.patches._rank_guard.board import Board, keep_calling
from trainfix.patches._rank_guard.difference import Event, History

MOST_KEPT = 16384  # events of one step, and known pairs of events
MOST_POSTED = 32
STALLS_BETWEEN_LOOKS = 5


class Trace:
    """A mismatched collective may abort or hang the process, before any check at the step.

    So a collective that has never followed the last one before is first compared with the next
    rank's, on the board. A run that repeats itself does that only in its first steps.
    """

    def __init__(
        self, ranks: tuple[int, ...], rank: int, store: Any, if_stuck: Callable[[str], None]
    ) -> None:
        """if_stuck: is told, in another thread, how the ranks differ while this one is stuck."""
        self.ranks, self._rank = ranks, rank
        self.board = Board(store, ranks, rank) if store is not None else None
        self._events: collections.deque[Event] = collections.deque(maxlen=MOST_KEPT)
        self._length = self._length_a_while_ago = self._digest = self._last = 0
        self._if_stuck, self._stalls = if_stuck, 0
        self._known_pairs: set[int] = set()
        self._changing = threading.Lock()
        if self.board:
            keep_calling(self._watch)

    def add(self, event: Event) -> str | None:
        """Call it before the collective. Returns how the next rank differs, if it is seen to."""
        text = repr(event).encode()
        checksum = zlib.crc32(text)
        pair, self._last = self._last << 32 | checksum, checksum
        with self._changing:
            self._events.append(event)
            self._length += 1
        self._digest = zlib.crc32(text, self._digest)
        if pair in self._known_pairs or len(self._known_pairs) >= MOST_KEPT or not self.board:
            return None
        self._known_pairs.add(pair)
        mine = self.history(MOST_POSTED)
        self.board.post(mine)
        for theirs in self.board.posts_of_next(mine.length):
            found = difference.between(mine, theirs)
            if found:
                self.board.post_difference(found)
                return found
        return None

    def history(self, most: int = MOST_KEPT) -> History:
        with self._changing:
            latest = list(itertools.islice(reversed(self._events), most))
            return History(self._rank, self._length, latest[::-1])

    def balance(self) -> int:
        """Summed over these ranks, it is zero if they agree. So one sum checks many groups."""
        import hashlib

        def signed_by(rank: int) -> int:
            text = repr((self.ranks[0], len(self.ranks), rank, self._digest))
            return int(hashlib.sha256(text.encode()).hexdigest()[:10], 16)

        return signed_by(self._rank) - signed_by(self.ranks[self.ranks.index(self._rank) - 1])

    def forget_the_step(self) -> None:
        with self._changing:
            self._events.clear()

    def _watch(self) -> None:
        """A rank on a known path posts nothing, so a rank that has left it waits for this."""
        is_stalled = self._events and self._length == self._length_a_while_ago
        self._stalls, self._length_a_while_ago = self._stalls + 1 if is_stalled else 0, self._length
        if not self.board or not self._stalls:
            return
        self.board.post(self.history(MOST_POSTED))
        if self._stalls % STALLS_BETWEEN_LOOKS == 0:  # all may be stuck, each on a known path
            theirs = self.board.latest_of_next()
            found = difference.between(self.history(), theirs) if theirs else None
            if found:
                self.board.post_difference(found)
                self._if_stuck(found)

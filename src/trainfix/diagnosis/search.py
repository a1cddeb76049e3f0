"""Search logs, block by block, for the error texts of all the patches."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple, Sequence

from trainfix.core.declaration import Patch
from trainfix.diagnosis.clue import CONTEXT_BYTES, Clue, shape_of

_EXCERPT_BYTES = 120  # on each side of the match


class Sighting(NamedTuple):
    patch: Patch
    error: str
    log: str
    line: int
    excerpt: str
    traced: bool  # the traceback above it points at a package that the bug involves


class Search:
    """Keeps the best sighting of each patch's errors over any number of logs."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._clues = [Clue(patch, error) for patch in patches for error in patch.errors if error]
        self._best: dict[str, Sighting] = {}
        self._traced_errors: list[Sighting] = []

    def read(self, log: str, blocks: Iterable[bytes]) -> None:
        tail, lines_before_tail = b"", 0
        for block in blocks:
            text = tail + block
            for clue in self._worth_seeking(text):
                for at, traced in clue.matches(text, max(0, len(tail) - len(clue.text) + 1)):
                    if traced or clue.patch.id not in self._best:
                        line = lines_before_tail + text.count(b"\n", 0, at) + 1
                        excerpt = _excerpt(text, at, at + len(clue.text))
                        self._keep(Sighting(clue.patch, clue.error, log, line, excerpt, traced))
                    if traced:
                        self._clues.remove(clue)
                        break
            tail = text[-CONTEXT_BYTES:]
            lines_before_tail += text.count(b"\n", 0, len(text) - len(tail))

    def sightings(self) -> list[Sighting]:
        """Where patches share an error and its traceback points at some, the others drop out."""
        explained = {(one.log, one.line) for one in self._traced_errors}
        found = self._best.values()
        return [one for one in found if one.traced or (one.log, one.line) not in explained]

    def _keep(self, sighting: Sighting) -> None:
        known = self._best.get(sighting.patch.id)
        if known is None or not known.traced:
            self._best[sighting.patch.id] = sighting
        if sighting.traced:
            self._traced_errors.append(sighting)

    def _worth_seeking(self, text: bytes) -> Sequence[Clue]:
        """Without their digits most lines of a log repeat, which leaves little to search."""
        shapes = b"\n".join(set(shape_of(text).splitlines()))
        present = {shape for shape in {clue.shape for clue in self._clues} if shape in shapes}
        return [clue for clue in self._clues if clue.shape in present]


def _excerpt(text: bytes, start: int, end: int) -> str:
    before = re.split(rb"[\r\n]", text[max(0, start - _EXCERPT_BYTES) : start])[-1]
    after = re.split(rb"[\r\n]", text[end : end + _EXCERPT_BYTES])[0]
    return (before + text[start:end] + after).decode(errors="replace").strip()

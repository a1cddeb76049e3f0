"""Match error texts, and weigh each match by the traceback above it."""

from __future__ import annotations

import re
from typing import Iterable, Iterator, NamedTuple, Sequence

from trainfix.core.declaration import Patch

# How far above an error its traceback is looked for: other ranks' lines may lie between.
_CONTEXT_BYTES = 8192
_EXCERPT_BYTES = 120  # on each side of the match
_DIGITS = b"0123456789"
# The end of a frame, as Python, its fault handler, IPython, pytest and rich print one.
_FRAME_END = rb'\.py(?:", line \d|:\d+(?:[,:]? in |: \w*Error|\s*\xe2\x94\x82))'
_ANY_FRAME = re.compile(_FRAME_END)
# Python's own wording about built-in values, which a slip in anybody's code can produce.
_GENERIC = re.compile(
    r"NoneType|'(dict|list|tuple|str|int|float|bool)'|index out of range|pop from|unsupported oper"
    r"|recursion depth|zip\(\) argument|division by zero|to unpack|not (iterable|subscriptable)"
    r"|referenced before assignment|^\w+Error\b:? ?\d*$"
)


class Sighting(NamedTuple):
    patch: Patch
    error: str
    log: str
    line: int
    excerpt: str
    traced: bool  # the traceback above it passes through a package that the bug involves


class Search:
    """Keeps the best sighting of each patch's errors over any number of logs."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._clues = [_Clue(patch, error) for patch in patches for error in patch.errors if error]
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
            tail = text[-_CONTEXT_BYTES:]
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

    def _worth_seeking(self, text: bytes) -> Sequence[_Clue]:
        """Without their digits most lines of a log repeat, which leaves little to search."""
        shapes = b"\n".join(set(text.translate(None, _DIGITS).splitlines()))
        present = {shape for shape in {clue.shape for clue in self._clues} if shape in shapes}
        return [clue for clue in self._clues if clue.shape in present]


class _Clue:
    """One error text of one patch."""

    def __init__(self, patch: Patch, error: str) -> None:
        self.patch, self.error, self.text = patch, error, error.encode()
        self.shape = self.text.translate(None, _DIGITS)
        self._generic = bool(_GENERIC.search(error))
        # Nearly every traceback passes through torch, so it vouches only for its own patches.
        names = {patch.library, *(set(patch.affects.packages) - {"torch"})}
        folders = b"|".join(re.escape(name.encode()) for name in sorted(names))
        self._frame = re.compile(
            rb'(?<![\w.-])(?:%b)(?:[/\\][^\s"]{0,300})?' % folders + _FRAME_END
        )

    def matches(self, text: bytes, start: int) -> Iterator[tuple[int, bool]]:
        """Where the error occurs, and whether it is traced. Repeats that add nothing are passed."""
        at = text.find(self.text, start)
        while at >= 0:
            above = max(0, at - _CONTEXT_BYTES)
            traced = self._frame.search(text, above, at) is not None
            if traced or not (self._generic and _ANY_FRAME.search(text, above, at)):
                yield at, traced
            frame = self._frame.search(text, at)
            at = text.find(self.text, frame.end()) if frame else -1


def _excerpt(text: bytes, start: int, end: int) -> str:
    before = re.split(rb"[\r\n]", text[max(0, start - _EXCERPT_BYTES) : start])[-1]
    after = re.split(rb"[\r\n]", text[end : end + _EXCERPT_BYTES])[0]
    return (before + text[start:end] + after).decode(errors="replace").strip()

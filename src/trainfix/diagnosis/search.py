"""Search logs, block by block, for the error texts of all the patches."""

from __future__ import annotations

import re
from typing import Iterable, NamedTuple, Sequence

from trainfix.core.declaration import Patch
from trainfix.diagnosis import own_lines
from trainfix.diagnosis.clue import CONTEXT_BYTES, Clue, frame_pattern, shape_of

ERROR = "error"
_MOST_NOTES = 20
_EXCERPT_BYTES = 120  # on each side of the match


class Sighting(NamedTuple):
    patch: Patch
    error: str
    log: str
    line: int
    excerpt: str
    traced: bool  # the traceback above it points at a package that the bug involves
    kind: str = ERROR  # or the kind of one of trainfix's own lines
    distance: int = CONTEXT_BYTES  # from the error up to its library's frame


class Note(NamedTuple):
    """One of trainfix's own lines that is about no known patch."""

    log: str
    line: int
    excerpt: str
    advice: str


class Search:
    """Keeps the best sighting of each patch's errors over any number of logs."""

    def __init__(self, patches: Iterable[Patch]) -> None:
        self._patches = {patch.id: patch for patch in patches}
        self._own: dict[str, Sighting] = {}
        self.notes: dict[str, Note] = {}
        loaders = [patch.traceback.loader for patch in self._patches.values()]
        any_loader = frame_pattern("|".join(filter(None, loaders)))
        self._clues = [
            Clue(patch, error, any_loader)
            for patch in self._patches.values()
            for error in patch.errors
            if error
        ]
        self._best: dict[str, Sighting] = {}
        self._traced_errors: list[Sighting] = []

    def read(self, log: str, blocks: Iterable[bytes]) -> None:
        tail, lines_before_tail = b"", 0
        for block in blocks:
            text = tail + block
            self._read_own_lines(log, text, lines_before_tail)
            for clue in self._worth_seeking(text):
                for at, traced in clue.matches(text, max(0, len(tail) - len(clue.text) + 1)):
                    if traced or clue.patch.id not in self._best:
                        line = lines_before_tail + text.count(b"\n", 0, at) + 1
                        excerpt = _excerpt(text, at, at + len(clue.text))
                        seen = Sighting(clue.patch, clue.error, log, line, excerpt, traced)
                        self._keep(seen._replace(distance=clue.distance(text, at)))
                    if traced:
                        self._clues.remove(clue)
                        break
            tail = text[-CONTEXT_BYTES:]
            lines_before_tail += text.count(b"\n", 0, len(text) - len(tail))

    def sightings(self) -> list[Sighting]:
        """Where patches share an error and its traceback points at some, the others drop out."""
        explained = {(error.log, error.line) for error in self._traced_errors}
        found = {
            name: sighting
            for name, sighting in self._best.items()
            if sighting.traced or (sighting.log, sighting.line) not in explained
        }
        for effect in list(found.values()):
            cause = found.get(effect.patch.traceback.explained_by)
            if cause and cause.log == effect.log:
                del found[effect.patch.id]
        for name, line in self._own.items():  # that a patch failed explains its error
            has_crashed = name in found and found[name].traced
            if line.kind != own_lines.CORRECTED or not has_crashed:
                found[name] = line
        return list(found.values())

    def _read_own_lines(self, log: str, text: bytes, lines_before: int) -> None:
        for said in own_lines.found_in(text):
            patch, known = self._patches.get(said.patch_id), self._own.get(said.patch_id)
            if patch is None:
                is_new = said.words not in self.notes and len(self.notes) < _MOST_NOTES
            else:
                is_new = known is None or known.kind == own_lines.CORRECTED != said.kind
            if is_new:
                line = lines_before + text.count(b"\n", 0, said.start) + 1
                excerpt = _excerpt(text, said.start, said.end)
                if patch is None:
                    self.notes[said.words] = Note(log, line, excerpt, said.advice)
                else:
                    self._own[patch.id] = Sighting(
                        patch, said.words, log, line, excerpt, True, said.kind
                    )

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

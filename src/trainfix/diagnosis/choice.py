"""Of the patches whose text is on one line of a log, the one that fits best."""

from __future__ import annotations

import collections
from typing import Callable, Iterable

from trainfix.diagnosis.search import ERROR, Sighting

_APPLICABLE_FIRST = (True, None, False)


def rivals(
    sightings: Iterable[Sighting], applies: Callable[[str], bool | None]
) -> list[list[Sighting]]:
    """For each line, its patches with the likeliest first. The surest lines come first."""

    def doubt(sighting: Sighting) -> tuple[int, bool]:
        return _APPLICABLE_FIRST.index(applies(sighting.patch.id)), not sighting.traced

    def rank(sighting: Sighting) -> tuple[object, ...]:
        distance = (
            0 if sighting.patch.traceback.is_outer_cause and sighting.traced else sighting.distance
        )
        return (
            *doubt(sighting),
            distance,
            not sighting.patch.default,
            sighting.patch.meets.rarity,
            sighting.patch.id,
        )

    lines = collections.defaultdict(list)
    for sighting in sightings:
        lines[
            sighting.log, sighting.line, "" if sighting.kind == ERROR else sighting.patch.id
        ].append(sighting)
    ranked = [sorted(line, key=rank) for line in lines.values()]
    return sorted(ranked, key=lambda line: (*doubt(line[0]), line[0].line, line[0].patch.id))

"""Of the patches whose text is on one line of a log, the one that fits best."""

from __future__ import annotations

import collections
from typing import Callable, Iterable

from trainfix.diagnosis.search import ERROR, Sighting
from trainfix.setups import setup_of

_APPLICABLE_FIRST = (True, None, False)
# Trainer fills this setting in, and only then hands the config to accelerate.
_OUTER_CAUSES = ("transformers-prefetch-bucket-float",)


def rivals(
    sightings: Iterable[Sighting], applies: Callable[[str], bool | None]
) -> list[list[Sighting]]:
    """For each line, its patches with the likeliest first. The surest lines come first."""

    def doubt(one: Sighting) -> tuple[int, bool]:
        return _APPLICABLE_FIRST.index(applies(one.patch.id)), not one.traced

    def rank(one: Sighting) -> tuple[object, ...]:
        distance = 0 if one.patch.id in _OUTER_CAUSES and one.traced else one.distance
        return (
            *doubt(one),
            distance,
            not one.patch.default,
            setup_of(one.patch).rarity,
            one.patch.id,
        )

    lines = collections.defaultdict(list)
    for one in sightings:
        lines[one.log, one.line, "" if one.kind == ERROR else one.patch.id].append(one)
    ranked = [sorted(line, key=rank) for line in lines.values()]
    return sorted(ranked, key=lambda line: (*doubt(line[0]), line[0].line, line[0].patch.id))

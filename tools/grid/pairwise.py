"""Few rows that together hold every allowed pair of values."""

from __future__ import annotations

import itertools
import random
from typing import Any, Callable, Dict, Mapping, Sequence, Tuple

CANDIDATES = 6  # rows tried for each one kept
Row = Dict[str, Any]
Choices = Mapping[str, Sequence[Any]]
Pair = Tuple[Tuple[str, Any], Tuple[str, Any]]


def pairs_of(row: Row) -> set[Pair]:
    return set(itertools.combinations(sorted(row.items()), 2))


def cover(choices: Choices, allowed: Callable[[Row], bool], seed: int = 0) -> list[Row]:
    """`allowed(row)` is also asked about partial rows, and must refuse only hopeless ones."""
    chance = random.Random(seed)
    values = [(field, value) for field in sorted(choices) for value in choices[field]]
    missing = dict.fromkeys(
        (a, b)
        for a, b in itertools.combinations(values, 2)
        if a[0] != b[0] and allowed(dict([a, b]))
    )
    rows = []
    while missing:
        pair = chance.choice(list(missing))
        tried = [
            _complete(dict(pair), choices, allowed, missing, chance) for _ in range(CANDIDATES)
        ]
        rows.append(max(tried, key=lambda row: len(pairs_of(row) & missing.keys())))
        for covered in pairs_of(rows[-1]):
            missing.pop(covered, None)
    return rows


def _complete(
    row: Row,
    choices: Choices,
    allowed: Callable[[Row], bool],
    missing: Mapping[Pair, None],
    chance: random.Random,
) -> Row:
    """Give each open field the value that adds the most missing pairs."""
    for field in chance.sample(sorted(choices), len(choices)):
        if field not in row:
            options = [(field, value) for value in choices[field] if allowed({**row, field: value})]
            chance.shuffle(options)
            gains = [
                sum(tuple(sorted([option, held])) in missing for held in row.items())
                for option in options
            ]
            row[field] = options[gains.index(max(gains))][1]
    return row

"""Arithmetic on samples, in plain Python."""

from __future__ import annotations

import math
from typing import Iterable

from trainfix.checking.records import Values


def norm(values: Iterable[float]) -> float:
    return math.sqrt(sum(value * value for value in values))


def is_finite(*lists: Values | None) -> bool:
    return all(math.isfinite(value) for values in lists for value in values or ())


def is_near(value: float, wanted: float, tolerance: float = 0.02) -> bool:
    return abs(value - wanted) <= tolerance * abs(wanted)

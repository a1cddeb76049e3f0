"""In the stack under test: turn a suite's choices into the cases that this run asks for."""

from __future__ import annotations

import functools
import os
import re
from typing import Any, Callable, Iterable, Sequence

from tools.grid import pairwise
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Reproducer


def add_cases(
    repro: Reproducer,
    kind: Any,
    choices: pairwise.Choices,
    allowed: Callable[[pairwise.Row], bool],
    body: Callable[..., object],
    also: Sequence[Any] = (),
    title: str = "",
    ranks: int = 1,
) -> None:
    """`kind` is the set-ups' NamedTuple, and `body(setup, rank)` runs one.

    title: begins each name, in a grid that has several kinds.
    ranks: for a kind that has no such field.
    """
    rows = pairwise.cover(choices, allowed, int(os.environ["GRID_SEED"]))
    named = {title + name_of(setup): setup for setup in [*(kind(**row) for row in rows), *also]}
    for name in wanted(named):
        setup = named[name]
        wants: dict[str, Any] = {
            "ranks": getattr(setup, "ranks", ranks),
            "gpus": getattr(setup, "gpus", None),
        }
        repro.case(name, **wants)(functools.partial(body, setup))


def wanted(names: Iterable[str]) -> list[str]:
    matching = [name for name in names if re.search(os.environ["GRID_ONLY"], name)]
    return matching[:: int(os.environ["GRID_EVERY"])]


def name_of(setup: Any) -> str:
    """What differs from the default set-up."""
    if isinstance(setup, Job):
        return str(setup)
    usual = setup._field_defaults
    differing = [
        f"{key}={value}" for key, value in setup._asdict().items() if value != usual.get(key)
    ]
    return " ".join(differing) or "as usual"

"""OneCycle with bounds for each group, against a schedule for each group alone."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.deepspeed._schedules import history, prepare, require_same
from trainfix.repros.kit.reproducer import Rank, Reproducer


def settings(at: int, **bounds: Any) -> list[float]:
    seen = history("OneCycle", 3, cycle_first_step_size=2, **bounds)
    return [value for groups in seen for value in (groups[at]["lr"], groups[at]["betas"][0])]


def cycle(rank: Rank, **bounds: Any) -> list[float]:
    for at in range(2):
        own = {
            name: bound[at] if isinstance(bound, list) else bound for name, bound in bounds.items()
        }
        got = require_same(settings(at, **bounds), settings(0, **own), f"group {at}")
    return got


repro = Reproducer(prepare)
repro.case("rates")(partial(cycle, cycle_min_lr=[0.1, 0.2], cycle_max_lr=[0.3, 0.8]))
repro.case("momenta")(partial(cycle, cycle_min_lr=0.1, cycle_max_lr=0.3, cycle_min_mom=[0.7, 0.8]))
repro.case("no lists", healthy=True)(partial(cycle, cycle_min_lr=0.1, cycle_max_lr=0.3))

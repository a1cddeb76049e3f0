"""OneCycle over Adam, through its cycle and beyond."""

from __future__ import annotations

from functools import partial

from trainfix.repros.deepspeed._schedules import history, prepare, require_same
from trainfix.repros.kit.reproducer import Rank, Reproducer


def cycle(rank: Rank, beta2: list[float]) -> list[float]:
    sizes = {"cycle_first_step_size": 2, "decay_step_size": 1}
    seen = history("OneCycle", 6, beta2, cycle_min_lr=0.1, cycle_max_lr=0.2, **sizes)
    require_same([group["betas"][1] for groups in seen for group in groups], beta2 * 6, "beta2")
    return [group["betas"][0] for groups in seen for group in groups]


repro = Reproducer(prepare)
repro.case("each group has its own")(partial(cycle, beta2=[0.999, 0.95]))
repro.case("it is 0.99", healthy=True)(partial(cycle, beta2=[0.99, 0.99]))

"""OneCycle from 0 to 1 in six steps, and back in four."""

from __future__ import annotations

from functools import partial

from trainfix.repros.deepspeed._schedules import history, prepare, require_same
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

CYCLE = {
    "cycle_min_lr": 0.0,
    "cycle_max_lr": 1.0,
    "cycle_first_step_size": 6,
    "cycle_second_step_size": 4,
}


def cycle(rank: Rank, up: int, down: int, want: list[float]) -> list[float]:
    stairs = {"cycle_first_stair_count": up, "cycle_second_stair_count": down}
    seen = history("OneCycle", 9, (0.99, 0.99), **CYCLE, **stairs)
    return require_same([groups[0]["lr"] for groups in seen], want, "the rates")


repro = Reproducer(prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.3.11"))
case("three stairs up and two down")(
    partial(cycle, up=3, down=2, want=[0, 1 / 3, 1 / 3, 2 / 3, 2 / 3, 1, 1 / 2, 1 / 2, 0])
)
case("no stairs", healthy=True)(
    partial(cycle, up=0, down=0, want=[*(step / 6 for step in range(1, 7)), 3 / 4, 2 / 4, 1 / 4])
)

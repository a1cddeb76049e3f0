"""WarmupCosineLR with two steps of warm-up, down to a fifth of the rate."""

from __future__ import annotations

from functools import partial

from trainfix.repros.deepspeed._schedules import history, prepare, require_same
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases


def decay(rank: Rank, total: int, want: list[float]) -> list[float]:
    options = {"total_num_steps": total, "warmup_num_steps": 2, "cos_min_ratio": 0.2}
    seen = history("WarmupCosineLR", 2 + len(want), (0.99, 0.99), **options)
    return require_same([groups[1]["lr"] for groups in seen[2:]], want, "after the warm-up")


repro = Reproducer(prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.12.3"))
case("past the end")(partial(decay, total=4, want=[0.6, 0.2, 0.2, 0.2]))
case("all warm-up")(partial(decay, total=2, want=[0.2, 0.2]))
case("up to the end", healthy=True)(partial(decay, total=4, want=[0.6, 0.2]))

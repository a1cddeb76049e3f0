"""A loop with a barrier before each step, at which a rank with fewer buckets waits for ever."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros.jobs.deepspeed import driver
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.routing import ONE, Routed


def add_case(repro: Reproducer, stage: int, train: Callable[..., object] = driver.train) -> None:
    """Every bucket holds one layer, so the collectives differ in number and not in size."""

    @repro.case("a barrier before the step", ranks=2, when=releases("deepspeed", since="0.14.4"))
    def skip_and_wait(rank: Rank) -> object:
        def wait_before_the_step(engine: Any) -> None:
            def step() -> None:
                torch.distributed.barrier()
                type(engine).step(engine)

            rank.must_end_within(10)
            engine.step = step

        job = STOCK._replace(stage=stage, bucket=64)
        return train(rank, job, partial(Routed, [], range(4), ONE), wait_before_the_step)

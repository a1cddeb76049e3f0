"""fp16 without ZeRO, through two overflows. The scale is to come down only at the second."""

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


def start(hysteresis: int) -> Any:
    model, config = models.Net(), driver.config_of(STOCK._replace(stage=0))
    config["fp16"] = {"enabled": True, "initial_scale_power": 4, "hysteresis": hysteresis}
    return startup.initialize(model, config, optimizer=torch.optim.SGD(model.parameters(), lr=0.5))


def overflow_twice(rank: Rank, hysteresis: int, resumes: bool, want: Any) -> str:
    startup.join(rank)
    engine, scales = start(hysteresis), []
    for step in range(2):
        engine.backward(engine(step, 0) * float("inf"))
        engine.step()
        scales.append(engine.optimizer.state_dict()["cur_scale"])
        if resumes:
            state, engine = engine.optimizer.state_dict(), start(hysteresis)
            engine.optimizer.load_state_dict(state)
    require(scales == want, f"the loss scale went from 16 to {scales}, not to {want}")
    return str(scales)


repro = Reproducer(startup.prepare)
repro.case("hysteresis=2")(partial(overflow_twice, hysteresis=2, resumes=False, want=[16, 8]))
repro.case("hysteresis=2, resumed between the overflows")(
    partial(overflow_twice, hysteresis=2, resumes=True, want=[16, 8])
)
repro.case("hysteresis=1", healthy=True)(
    partial(overflow_twice, hysteresis=1, resumes=False, want=[8, 4])
)

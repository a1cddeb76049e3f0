"""The rate of the first step after a checkpoint is loaded, in the middle of a linear schedule."""

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

SCHEDULE = {"warmup_min_lr": 0.01, "warmup_max_lr": 0.5, "warmup_num_steps": 20}


def start() -> Any:
    model, config = models.Net(), driver.config_of(STOCK._replace(stage=0))
    config["scheduler"] = {"type": "WarmupLR", "params": SCHEDULE}
    return startup.initialize(model, config, optimizer=torch.optim.SGD(model.parameters(), lr=0.01))


def rates_of(engine: Any, steps: int) -> Any:
    rates = []
    for step in range(steps):
        rates.append(engine.optimizer.param_groups[0]["lr"])
        engine.backward(engine(step, 0))
        engine.step()
    return rates


def resume(rank: Rank, new_engine: bool, with_optimizer: bool) -> str:
    startup.join(rank)
    engine = start()
    rates_of(engine, 4)
    engine.save_checkpoint(str(rank.scratch), "middle")
    want = rates_of(engine, 2)
    engine = start() if new_engine else engine
    engine.load_checkpoint(str(rank.scratch), "middle", load_optimizer_states=with_optimizer)
    got = rates_of(engine, 2)
    require(got == want, f"the resumed steps had the rates {got}, and the unbroken ones {want}")
    return training.digest(training.weights_of(engine.module))


repro = Reproducer(startup.prepare)
repro.case("into a new engine", when=releases("deepspeed", since="0.15.3"))(
    partial(resume, new_engine=True, with_optimizer=False)
)
repro.case("into the same engine")(partial(resume, new_engine=False, with_optimizer=False))
repro.case("with the optimizer's state", healthy=True)(
    partial(resume, new_engine=True, with_optimizer=True)
)

"""Load only a checkpoint's weights into a new engine, and take a step with momentum."""

from functools import partial
from typing import Any

import torch

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, reference, startup
from trainfix.repros.jobs.deepspeed.support import able_to_run
from trainfix.repros.jobs.job import STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def sgd(model: torch.nn.Module) -> torch.optim.SGD:
    return torch.optim.SGD(model.parameters(), lr=0.5, momentum=0.9)


def start(job: Job) -> Any:
    model = models.Net()
    return startup.initialize(model, driver.config_of(job), optimizer=sgd(model))


def step(engine: Any, rank: Rank) -> training.Weights:
    engine.backward(engine(0, rank.number))
    engine.step()
    return startup.full_weights(engine.module)


def load_and_step(rank: Rank, job: Job) -> str:
    startup.join(rank)
    engine = start(job)
    saved = step(engine, rank)
    engine.save_checkpoint(str(rank.scratch), "first")
    torch.distributed.barrier()
    engine = start(job)
    engine.load_checkpoint(str(rank.scratch), "first", load_module_only=True)
    got, plain = step(engine, rank), models.Net()
    plain.load_state_dict(saved)
    want = training.train_plainly(plain, sgd(plain).step, training.numbered(1, rank.world_size))
    training.require_same_update(got, want, saved, reference.tolerance(job))
    return training.digest(got)


repro = Reproducer(startup.prepare)


@repro.case(
    "stage=3, into other groups", when=releases("deepspeed", since="0.13.0", fixed="0.19.9")
)
def load_into_other_groups(rank: Rank) -> None:
    """It is right to load each weight by its name, or to refuse."""
    startup.join(rank)
    job = STOCK._replace(stage=3)
    engine = start(job)
    saved = step(engine, rank)
    engine.save_checkpoint(str(rank.scratch), "first")
    model = models.Net()
    backwards = torch.optim.SGD(list(model.parameters())[::-1], lr=0.5)
    engine = startup.initialize(model, driver.config_of(job), optimizer=backwards)
    try:
        engine.load_checkpoint(str(rank.scratch), "first", load_module_only=True)
    except TrainfixError as error:
        require("parameter groups" in str(error), f"the refusal names another cause: {error}")
    else:
        training.require_close(startup.full_weights(model), saved, tolerance=1e-6)


for stage in (2, 3):
    job = STOCK._replace(stage=stage)
    when = able_to_run(job) & releases("deepspeed", since="0.5.5")  # before, it crashes
    repro.case(f"stage={stage}", ranks=2, when=when)(partial(load_and_step, job=job))
driver.add_case(repro, STOCK._replace(stage=2, resume="step"), healthy=True)

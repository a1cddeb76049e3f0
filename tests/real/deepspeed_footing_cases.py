"""A DeepSpeed run is begun under one set of patches, or none, and resumed under another."""

import itertools
from functools import partial

import torch

import trainfix
from tests.real.patch_sets import OLD, TODAY, Log, select
from trainfix.core import notices
from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.deepspeed import zero_frozen_decay
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require

repro = Reproducer(startup.prepare)
NO_NOTE = "0.4.0, with these patches absent"
PATCHES = ["deepspeed-onecycle-stairs", "deepspeed-onecycle-beta2", "deepspeed-zero-frozen-decay"]
CROSSINGS = [(TODAY, OLD), (OLD, TODAY), (NO_NOTE, TODAY)]
CYCLE = {"cycle_min_lr": 0.01, "cycle_max_lr": 0.1, "cycle_first_step_size": 7}


def choose(patches):
    select(OLD if patches == NO_NOTE else patches)
    if patches == NO_NOTE:
        trainfix.revert(*PATCHES)


def with_one_cycle(job):
    model, config = models.Net(), driver.config_of(job)
    config["scheduler"] = {"type": "OneCycle", "params": {**CYCLE, "cycle_first_stair_count": 2}}
    optimizer = torch.optim.Adam(model.parameters(), betas=(0.9, 0.5))
    return startup.initialize(model, config, optimizer=optimizer)


def cross(rank, job, start, written_with, resumed_with):
    def finish(engine, done):
        driver.advance(engine, rank, job, range(done, STEPS))
        return training.digest(startup.full_weights(engine.module))

    def resumed(tag):
        engine = start(job)
        _, client_state = engine.load_checkpoint(str(rank.scratch), tag)
        require(client_state["mine"] == 1 and "trainfix" not in repr(client_state), "client_state")
        return engine

    startup.join(rank)
    choose(written_with)
    engine = start(job)
    driver.advance(engine, rank, job, range(1))
    engine.save_checkpoint(str(rank.scratch), "first", {"mine": 1})
    unbroken = finish(engine, 1)
    choose(resumed_with)
    log, engine = Log(), resumed("first")
    driver.advance(engine, rank, job, range(1, 2))
    engine.save_checkpoint(str(rank.scratch), "second", {"mine": 1})
    require(finish(engine, 2) == unbroken, "the resumed run ends elsewhere")
    require(finish(resumed("second"), 2) == unbroken, "a second resume ends elsewhere")
    notices.flush()
    said = log.lines
    require(rank.number or sum("this run keeps" in line for line in said) == 1, f"it said {said}")
    require(finish(start(job), 0) != unbroken, "a new run is on that footing too")
    trainfix.revert(*PATCHES)
    resumed("first")


DECAYING = {
    zero_frozen_decay.FROZEN: releases("deepspeed", fixed="0.6.1"),
    zero_frozen_decay.FROZEN._replace(stage=3): releases("deepspeed", since="0.6.4", fixed="0.8.0"),
    zero_frozen_decay.BF16: releases("deepspeed", since="0.9.0", fixed="0.9.1"),
}
RUNS = [
    (STOCK._replace(stage=0, ranks=1), with_one_cycle, None),
    # The elastic checkpoints of the oldest releases do not hold the groups' rates.
    (STOCK._replace(stage=2, ranks=1), with_one_cycle, releases("deepspeed", since="0.7.4")),
    # Before 0.11.1 `BF16_Optimizer` cannot be saved under ZeRO-1.
    *(
        (job._replace(stage=0) if job.stage == 1 else job, driver.start, when)
        for job, when in DECAYING.items()
    ),
]
for (job, start, when), (first, second) in itertools.product(RUNS, CROSSINGS):
    repro.case(f"{start.__name__} {job}: {first}, then {second}", ranks=job.ranks, when=when)(
        partial(cross, job=job, start=start, written_with=first, resumed_with=second)
    )


def other_layout(rank, job):
    startup.join(rank)
    trainfix.apply("deepspeed-zero-frozen-decay")
    driver.start(job).save_checkpoint(str(rank.scratch), "named")
    driver.start(job).load_checkpoint(str(rank.scratch), "named")
    select(TODAY)
    try:
        driver.start(job).load_checkpoint(str(rank.scratch), "named")
    except TrainfixError as error:
        require("so set it" in str(error), str(error))
    else:
        require(False, "it loaded a state of another layout")


for job, _, when in RUNS[3:]:
    repro.case(f"{job}: named, then not", ranks=2, when=when)(partial(other_layout, job=job))


for job, when in DECAYING.items():  # `prove` names the patch, and so runs its other cure
    repro.case(f"{job}: plain PyTorch's weights", ranks=2, when=when)(
        partial(driver.train, job=job)
    )

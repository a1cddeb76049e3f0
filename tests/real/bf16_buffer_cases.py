"""Run with the defaults: why `deepspeed-bf16-buffers` is opt-in, and what it says while off."""

import torch

import trainfix
from tests.real.patch_sets import Log
from trainfix.core import notices
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer(startup.prepare)
JOB = STOCK._replace(stage=0, ranks=1, precision="bf16")


class Positioned(models.Net):
    def __init__(self, positions):
        super().__init__()
        self.register_buffer("positions", positions)

    def transform(self, hidden, micro_step, rank):
        weight = self.layers[0].weight
        return torch.nn.functional.linear(hidden.bfloat16() + self.positions, weight)


def mentions(rank, positions):
    startup.join(rank)
    log = Log()
    driver.advance(driver.start(JOB, lambda: Positioned(positions)), rank, JOB, range(1))
    notices.flush()
    return sum("deepspeed-bf16-buffers" in line for line in log.lines)


@repro.case("a table that is rounded trains, and is told of once")
def rounded(rank):
    require(mentions(rank, torch.arange(models.WIDTH).sin()) == 1, "it was not said once")


@repro.case("a table that loses nothing is not told of")
def exact(rank):
    require(mentions(rank, torch.ones(models.WIDTH)) == 0, "it raised an alarm")


@repro.case("with the patch, that model cannot run")
def opted_in(rank):
    trainfix.apply("deepspeed-bf16-buffers")
    try:
        mentions(rank, torch.arange(models.WIDTH).sin())
    except RuntimeError as error:
        require("dtype" in str(error), str(error))
    else:
        require(False, "it ran, so the patch could be a default")

"""Export a ZeRO checkpoint, and compare the file with the trained weights."""

import importlib.util
import os
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, releases, require


def export(rank: Rank, stage: int, **options: Any) -> str:
    if not importlib.util.find_spec("huggingface_hub"):
        raise CannotRun("the export needs huggingface_hub")
    startup.join(rank)
    from deepspeed.utils.zero_to_fp32 import convert_zero_checkpoint_to_fp32_state_dict as convert

    job = STOCK._replace(stage=stage, ranks=1)
    engine = driver.start(job, models.Net)
    driver.advance(engine, rank, job, range(1))
    engine.save_checkpoint(str(rank.scratch / "checkpoint"))
    os.makedirs(rank.scratch / "export")
    convert(str(rank.scratch / "checkpoint"), str(rank.scratch / "export"), **options)
    got = {}
    for shard in (rank.scratch / "export").glob("*.bin"):
        got.update(torch.load(shard))
    trained = training.digest(startup.full_weights(engine.module))
    require(training.digest(got) == trained, "the exported weights are not the trained ones")
    return trained


repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.15.3"))
case("ZeRO-2")(partial(export, stage=2))
case("ZeRO-3, in several files")(partial(export, stage=3, max_shard_size=600))
case("no size given", healthy=True)(partial(export, stage=2, max_shard_size=None))

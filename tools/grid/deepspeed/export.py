"""A ZeRO checkpoint, exported to float32, must hold the weights that plain PyTorch reaches."""

from __future__ import annotations

import torch

from tools.grid.pairwise import Choices
from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import driver, reference, startup
from trainfix.repros.jobs.job import STEPS, Job
from trainfix.repros.kit.reproducer import Rank, require

CHOICES: Choices = {
    "stage": (1, 2, 3),
    "ranks": (2, 3),
    "precision": ("fp32", "bf16"),
    "weights": ("plain", "tied", "frozen"),
}


def train(job: Job, rank: Rank) -> str:
    startup.join(rank)
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    engine, folder = driver.start(job), str(rank.scratch / "checkpoint")
    driver.advance(engine, rank, job, range(STEPS))
    engine.save_checkpoint(folder)
    torch.distributed.barrier()
    exported = get_fp32_state_dict_from_zero_checkpoint(folder)
    missing = engine.module.state_dict().keys() - exported.keys()
    require(not missing, f"the export lacks {sorted(missing)}")
    got = {name: exported[name].detach() for name, _ in engine.module.named_parameters()}
    reference.require_plain_weights(got, job, None)
    return training.digest(got)

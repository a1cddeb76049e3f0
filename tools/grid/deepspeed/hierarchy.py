"""ZeRO-3 with a second copy of the weights in each pair of ranks (hpZ), held to plain PyTorch."""

from __future__ import annotations

from tools.grid.pairwise import Choices
from trainfix.repros.deepspeed import hpz_stale_resume
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Rank

CHOICES: Choices = {
    "stage": (3,),
    "ranks": (4,),
    "accumulation": (1, 2),
    "weights": ("plain", "frozen"),
    "resume": (None, "step"),
}


def train(job: Job, rank: Rank) -> str:
    return hpz_stale_resume.train(rank, job)

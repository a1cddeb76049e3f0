"""Two ranks, over epochs that end in the middle of a step."""

from __future__ import annotations

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import texts
from trainfix.repros.jobs.trainer import USUAL, add_case, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
add_case(repro, "one rank", USUAL, healthy=True)


@repro.case("the ranks keep the same weights", ranks=2)
def same_weights(rank: Rank) -> None:
    job, digests = trainer_job(ranks=2, accumulation=2), [None] * rank.world_size
    digest = trained(new_trainer(rank, job, dataset=texts([5] * 6), max_steps=3))
    torch.distributed.all_gather_object(digests, digest)
    require(len(set(digests)) == 1, "the ranks' weights differ")

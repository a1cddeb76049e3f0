"""Compute ORPO's and CPO's loss on two ranks, and compare the logged logits with their mean."""

from __future__ import annotations

import math
from functools import partial

import torch

from trainfix.repros.jobs import trl
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Rank, releases, require

LOGS_ALL_RANKS = releases("trl", since="0.14", fixed="0.17")
repro = trl.reproducer("ORPO", "CPO")


def loss_of(rank: Rank, job: Job, prompts: list[str]) -> float:
    rows = [{"prompt": prompt, "chosen": " c d", "rejected": " e f"} for prompt in prompts]
    trainer = trl.new_trainer(rank, job._replace(ranks=2), rows, max_length=16, max_prompt_length=8)
    require(trainer.accelerator.num_processes == rank.world_size, "the trainer is alone")
    batches = [trl.batch_of(trainer, [row]) for row in trainer.train_dataset]
    loss, logged = trainer.get_batch_loss_metrics(trainer.model, batches[rank.number])
    if LOGS_ALL_RANKS.covers_installed():
        logits = [trainer.concatenated_forward(trainer.model, batch)[2] for batch in batches]
        got, want = logged["logits/chosen"], torch.cat(logits, 1).mean().item()
        require(math.isclose(got, want, abs_tol=1e-6), f"the logged mean is {got}, not {want}")
    return float(loss)


for job in (trl.ORPO, trl.CPO):
    repro.case(f"{job.objective}, rows of two lengths", ranks=2, seconds=90)(
        partial(loss_of, job=job, prompts=["a", "b c d e"])
    )
repro.case("rows of one length", ranks=2, healthy=True)(
    partial(loss_of, job=trl.ORPO, prompts=["a b", "c d"])
)

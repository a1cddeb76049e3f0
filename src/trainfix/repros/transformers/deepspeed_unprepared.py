"""Trainer with DeepSpeed, where the optimizer and the schedule are Trainer's own."""

from __future__ import annotations

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.trainer import new_trainer, resume, trained
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(trainer_deepspeed.prepare)
trainer_deepspeed.add_case(repro, "ZeRO-2", zero_job())


@repro.case("a resume with a schedule")
def resumed(rank: Rank) -> None:
    job = zero_job(optimizer="adamw", scheduler="linear")
    resume(rank, job, **trainer_deepspeed.join(rank, job))


@repro.case("a scheduler in DeepSpeed's config", healthy=True)
def configured(rank: Rank) -> str:
    options = trainer_deepspeed.join(rank, zero_job())
    warmup = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps"), "auto")
    options["deepspeed"]["scheduler"] = {"type": "WarmupLR", "params": warmup}
    return trained(new_trainer(rank, zero_job(), max_steps=4, warmup_steps=2, **options))

"""Trainer with DeepSpeed, where the optimizer and the schedule are Trainer's own."""

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers import _trainer

ZERO2 = STOCK._replace(stage=2, ranks=1)
repro = Reproducer(_trainer.prepare_with_deepspeed)
repro.case("ZeRO-2")(partial(_trainer.train_with_deepspeed, job=ZERO2))


@repro.case("a resume with a schedule")
def resume(rank: Rank) -> None:
    startup.join(rank)
    _trainer.resume(rank, **_trainer.deepspeed_options(ZERO2))


@repro.case("a scheduler in DeepSpeed's config", healthy=True)
def configured(rank: Rank) -> str:
    startup.join(rank)
    options, model = _trainer.deepspeed_options(ZERO2), _trainer.llama()
    warmup = dict.fromkeys(("warmup_min_lr", "warmup_max_lr", "warmup_num_steps"), "auto")
    options["deepspeed"]["scheduler"] = {"type": "WarmupLR", "params": warmup}
    _trainer.new_trainer(rank, model, warmup_steps=2, **options).train()
    return training.digest(training.weights_of(model))

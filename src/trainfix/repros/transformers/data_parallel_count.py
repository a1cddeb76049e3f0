"""Trainer on two GPUs with no launcher: every row has to reach the model."""

from __future__ import annotations

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import add_case, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
JOB = trainer_job(device="data-parallel")


@repro.case("Llama", gpus=JOB.gpus)
def every_row(rank: Rank) -> None:
    trainer, seen = new_trainer(rank, JOB), []
    trainer.model.model.norm.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    trainer.train()
    rows = len(trainer.train_dataset)
    require(len(seen) == rows, f"it trained on {len(seen)} of {rows} rows")


add_case(repro, "and its update", JOB._replace(accumulation=2))
add_case(repro, "a model that takes no count", JOB, TakesNoCount, healthy=True)

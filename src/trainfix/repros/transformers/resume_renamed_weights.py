"""Load Trainer's checkpoint of a model that is saved under other names than its own."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import USUAL, add_case, checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
LLAVA = trainer_job(model="llava", resume="step")


def mixtral() -> Any:
    return language.decoder("MixtralForCausalLM", num_local_experts=3)


def sharded() -> Any:
    model = language.llava()

    def save_pretrained(self: Any, *args: Any, **options: Any) -> None:
        kind.save_pretrained(self, *args, **{**options, "max_shard_size": 4000})

    kind = type(model)
    model.__class__ = type(kind.__name__, (kind,), {"save_pretrained": save_pretrained})
    return model


add_case(repro, "LLaVA", LLAVA)
add_case(repro, "in shards", LLAVA, sharded)
add_case(repro, "experts", trainer_job(resume="step"), mixtral)
add_case(repro, "GPT-2, whose head is tied", trainer_job(model="gpt2", resume="step"), healthy=True)


@repro.case("the best model")
def best_model(rank: Rank) -> None:
    job = LLAVA._replace(resume=None)
    want = trained(new_trainer(rank, job, max_steps=1))
    trainer = new_trainer(rank, job, max_steps=2, save_steps=1)
    trainer.train()
    trainer.state.best_model_checkpoint = checkpoint(rank, 1)
    trainer._load_best_model()
    require(training.digest(training.weights_of(trainer.model)) == want, "it holds other weights")


@repro.case("a head that the script has replaced", healthy=True)
def new_head(rank: Rank) -> str:
    new_trainer(rank, save_steps=1).train()
    trainer = new_trainer(rank, USUAL, language.decoder("LlamaForSequenceClassification"))
    trainer._load_from_checkpoint(checkpoint(rank, 1))
    return training.digest(training.weights_of(trainer.model)) + repr(torch.rand(()))

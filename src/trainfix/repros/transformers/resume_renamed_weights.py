"""Load Trainer's checkpoint of a model that is saved under other names than its own."""

from __future__ import annotations

import contextlib
from typing import Any

import torch

from trainfix.core.errors import TrainfixError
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


def with_an_unsaved_weight() -> Any:
    """A frozen weight that the class neither saves nor misses, such as a teacher's."""
    model = language.llava()
    name, weight = [*model.named_parameters()][-1]
    weight.requires_grad_(False)
    lists = {"_keys_to_ignore_on_save": [name], "_keys_to_ignore_on_load_missing": [name]}
    model.__class__ = type(type(model).__name__, (type(model),), lists)
    vars(model).update(lists)
    return model


add_case(repro, "LLaVA", LLAVA)
add_case(repro, "in shards", LLAVA, sharded)
add_case(repro, "a weight that is not saved", LLAVA, with_an_unsaved_weight)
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


def reloaded(rank: Rank, model: Any, buffer: str) -> bool:
    """Whether a buffer of the embedding gets its saved value back."""
    trainer = new_trainer(rank, LLAVA._replace(resume=None), model)
    want = getattr(model.get_input_embeddings(), buffer).clone()
    trainer.save_model(checkpoint(rank, 1))
    getattr(model.get_input_embeddings(), buffer).zero_()
    trainer._load_from_checkpoint(checkpoint(rank, 1))
    return bool(torch.equal(getattr(model.get_input_embeddings(), buffer), want))


@repro.case("a float32 buffer among bfloat16 weights")
def wide_buffer(rank: Rank) -> None:
    kind = type(language.llava())

    def build(self: Any, config: Any) -> None:
        kind.__init__(self, config)
        self.get_input_embeddings().register_buffer("mean", torch.zeros(1))

    model = type(kind.__name__, (kind,), {"__init__": build})(language.llava().config).bfloat16()
    model.get_input_embeddings().mean = torch.tensor([1.001])
    require(reloaded(rank, model, "mean"), "the buffer is not the saved one")


@repro.case("a module that the script has added")
def added_module(rank: Rank) -> None:
    model = language.llava()
    model.get_input_embeddings().register_buffer("gain", torch.ones(1))
    with contextlib.suppress(TrainfixError):  # to stop is right too
        require(reloaded(rank, model, "gain"), "it goes on without the saved value")


@repro.case("a head that the script has replaced", healthy=True)
def new_head(rank: Rank) -> str:
    new_trainer(rank, save_steps=1).train()
    trainer = new_trainer(rank, USUAL, language.decoder("LlamaForSequenceClassification"))
    trainer._load_from_checkpoint(checkpoint(rank, 1))
    return training.digest(training.weights_of(trainer.model)) + repr(torch.rand(()))

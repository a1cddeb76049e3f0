"""Save a model that the script has compiled, and load or resume it."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import saves, training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
compiled = partial(torch.compile, backend="eager")


def from_a_state(rank: Rank, wrap: Any) -> str:
    model = placed(language.llama())
    model.save_pretrained(rank.scratch, state_dict=wrap(model).state_dict())
    return saves.require_model(rank.scratch, type(model), training.weights_of(model))


repro.case("a compiled model's state")(partial(from_a_state, wrap=compiled))
repro.case("DataParallel's state")(partial(from_a_state, wrap=torch.nn.DataParallel))
repro.case("the model's own state", healthy=True)(partial(from_a_state, wrap=lambda model: model))


def trainer_of(rank: Rank, model: Any) -> Any:
    trainer = new_trainer(rank, model=model)
    trainer.model = trainer.model_wrapped = compiled(model)
    return trainer


@repro.case("Trainer's save_model")
def save_model(rank: Rank) -> None:
    model = language.llama()
    trainer_of(rank, model).save_model(str(rank.scratch))
    saves.require_model(rank.scratch, type(model), training.weights_of(model))


class Forwarding(torch.nn.Module):
    """Has weights of its own, and passes unknown attributes on, as PEFT's model does."""

    def __init__(self, inner: Any) -> None:
        super().__init__()
        self.inner, self.head = inner, torch.nn.Linear(2, 2)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            return getattr(super().__getattr__("inner"), name)


@repro.case("a wrapper around a compiled model", healthy=True)
def around_a_compiled_model(rank: Rank) -> str:
    trainer = trainer_of(rank, language.llama())
    trainer.model = trainer.model_wrapped = placed(Forwarding(trainer.model))
    trainer.save_model(str(rank.scratch))
    saved = saves.tensors_in(rank.scratch)
    require(saved.keys() == trainer.model.state_dict().keys(), f"it saved {sorted(saved)}")
    return training.digest(saved)


@repro.case("a compiled model resumes a plain one's checkpoint")
def resume(rank: Rank) -> None:
    saved, model = language.decoder("LlamaForCausalLM", initializer_range=0.1), language.llama()
    saved.save_pretrained(rank.scratch)
    trainer_of(rank, model)._load_from_checkpoint(str(rank.scratch))
    training.require_close(training.weights_of(model), training.weights_of(saved), 0)

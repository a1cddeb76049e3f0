"""Three epochs, each of which ends in a short window."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
EPOCHS = 3
ROUNDS_DOWN = releases("transformers", fixed="4.52")


def train(rank: Rank, rows: int) -> str:
    model, forwards = llama(), []
    model.register_forward_hook(lambda *_: forwards.append(1))
    trainer = whole.new_trainer(rank, model, whole.texts([5] * rows), num_train_epochs=EPOCHS)
    trainer.args.max_steps = -1
    trainer.train()
    require(
        len(forwards) == EPOCHS * rows, f"it trained on {len(forwards)} of {EPOCHS * rows} rows"
    )
    return training.digest(training.weights_of(model))


repro.case("a short window")(partial(train, rows=7))
repro.case("whole windows", healthy=True)(partial(train, rows=4))


@repro.case("each epoch's short window is a step of its own")
def steps_at_the_end(rank: Rank) -> None:
    trainer = whole.new_trainer(rank, llama(), whole.texts(whole.UNEVEN[:6]), num_train_epochs=2)
    trainer.args.max_steps = -1
    whole.check(trainer, epochs=2)


@repro.case("a schedule for the shorter plan", healthy=True, when=ROUNDS_DOWN)
def own_schedule(rank: Rank) -> str:
    trainer = whole.new_trainer(rank, llama(), whole.texts([5] * 10), num_train_epochs=EPOCHS)
    trainer.args.max_steps = -1
    optimizer = trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.1, momentum=0.9)
    trainer.lr_scheduler = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, EPOCHS * 10 // 4)
    trainer.train()
    return training.digest(training.weights_of(trainer.model))


SHORT_PLAN = EPOCHS * (10 // 4)


def falling(step: int) -> float:
    return 1 - step / SHORT_PLAN


def with_a_subclass(rank: Rank, make: Any, steps: int) -> str:
    def create_scheduler(self: Any, num_training_steps: int, optimizer: Any = None) -> Any:
        self.lr_scheduler = make(self.optimizer, num_training_steps)
        return self.lr_scheduler

    rows, methods = whole.texts([5] * 10), {"create_scheduler": create_scheduler}
    trainer = whole.new_trainer(rank, llama(), rows, methods, num_train_epochs=EPOCHS)
    trainer.args.max_steps = -1
    taken = trainer.train().global_step
    require(taken == steps, f"it took {taken} steps, and its schedule is for {steps}")
    return training.digest(training.weights_of(trainer.model))


def one_cycle(optimizer: Any, steps: int) -> Any:
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps)


@repro.case("a function for the shorter plan", healthy=True, when=ROUNDS_DOWN)
def own_function(rank: Rank) -> str:
    trainer = whole.new_trainer(rank, llama(), whole.texts([5] * 10), num_train_epochs=EPOCHS)
    trainer.args.max_steps = -1
    trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.1)
    trainer.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(trainer.optimizer, falling)
    trainer.train()
    return training.digest(training.weights_of(trainer.model))


repro.case("a subclass's schedule for Trainer's plan")(
    partial(with_a_subclass, make=one_cycle, steps=SHORT_PLAN + EPOCHS)
)
repro.case(
    "a subclass's schedule for the shorter plan",
    healthy=True,
    when=releases("transformers", since="4.47", fixed="4.52"),
)(partial(with_a_subclass, make=lambda own, _: one_cycle(own, SHORT_PLAN), steps=SHORT_PLAN))

"""Three epochs, each of which ends in a short window."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import texts
from trainfix.repros.jobs.trainer import add_case, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(prepare)
JOB, EPOCHS = trainer_job(accumulation=4), 3
SHORT_PLAN = EPOCHS * (10 // 4)
ROUNDS_DOWN = releases("transformers", fixed="4.52")


def on_rows(rank: Rank, rows: int = 10, **methods: Any) -> Any:
    return new_trainer(rank, JOB, None, texts([5] * rows), methods, num_train_epochs=EPOCHS)


def every_row(rank: Rank, rows: int) -> str:
    trainer, seen = on_rows(rank, rows), []
    trainer.model.register_forward_hook(lambda *_: seen.append(1))
    digest = trained(trainer)
    require(len(seen) == EPOCHS * rows, f"it trained on {len(seen)} of {EPOCHS * rows} rows")
    return digest


repro.case("a short window")(partial(every_row, rows=7))
repro.case("whole windows", healthy=True)(partial(every_row, rows=4))
add_case(
    repro,
    "each epoch's short window is a step of its own",
    JOB,
    dataset=texts([1, 3, 7, 2, 6, 6]),
    num_train_epochs=2,
)


def one_cycle(optimizer: Any, steps: int = SHORT_PLAN) -> Any:
    return torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, steps)


def falling(optimizer: Any) -> Any:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / SHORT_PLAN)


def with_a_schedule(rank: Rank, make: Any) -> str:
    trainer = on_rows(rank)
    trainer.optimizer = torch.optim.SGD(trainer.model.parameters(), 0.1, momentum=0.9)
    trainer.lr_scheduler = make(trainer.optimizer)
    return trained(trainer)


def with_a_subclass(rank: Rank, make: Any, steps: int) -> str:
    def create_scheduler(self: Any, num_training_steps: int, optimizer: Any = None) -> Any:
        self.lr_scheduler = make(self.optimizer, num_training_steps)
        return self.lr_scheduler

    trainer = on_rows(rank, create_scheduler=create_scheduler)
    digest, taken = trained(trainer), trainer.state.global_step
    require(taken == steps, f"it took {taken} steps, and its schedule is for {steps}")
    return digest


shorter = partial(repro.case, healthy=True, when=ROUNDS_DOWN)
shorter("a schedule for the shorter plan")(partial(with_a_schedule, make=one_cycle))
shorter("a function for the shorter plan")(partial(with_a_schedule, make=falling))
shorter(
    "a subclass's schedule for the shorter plan",
    when=releases("transformers", since="4.47", fixed="4.52"),
)(partial(with_a_subclass, make=lambda own, _: one_cycle(own), steps=SHORT_PLAN))
repro.case("a subclass's schedule for Trainer's plan")(
    partial(with_a_subclass, make=one_cycle, steps=SHORT_PLAN + EPOCHS)
)

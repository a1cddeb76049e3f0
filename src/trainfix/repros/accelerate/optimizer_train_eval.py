"""Trainer with an optimizer that has `train` and `eval`, and with one that has not."""

from __future__ import annotations

import torch

from trainfix.repros.jobs.trainer import LEARNING_RATE, check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(prepare)
SWITCHES_MODES = releases("accelerate", since="0.30") & releases("transformers", since="4.45")


class WithModes(torch.optim.SGD):
    """As schedule-free optimizers are."""

    mode = "unset"

    def train(self) -> None:
        self.mode = "train"

    def eval(self) -> None:
        self.mode = "eval"


def train_and_evaluate(rank: Rank, kind: type[torch.optim.SGD]) -> tuple[str, torch.optim.SGD]:
    trainer = new_trainer(rank)
    optimizer = trainer.optimizer = kind(trainer.model.parameters(), lr=LEARNING_RATE)
    digest = check(trainer)
    trainer.evaluate(trainer.train_dataset)
    return digest, optimizer


@repro.case("SGD")
def without_modes(rank: Rank) -> None:
    train_and_evaluate(rank, torch.optim.SGD)


@repro.case("an optimizer with modes", healthy=True, when=SWITCHES_MODES)
def with_modes(rank: Rank) -> str:
    digest, optimizer = train_and_evaluate(rank, WithModes)
    require(optimizer.mode == "eval", f"the optimizer's mode is {optimizer.mode}")
    return digest

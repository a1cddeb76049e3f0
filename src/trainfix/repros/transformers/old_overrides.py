"""Train with subclasses written for an older Trainer, and compare with a plain PyTorch loop."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs.trainer import check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


def train(rank: Rank, mixin: type) -> str:
    trainer = new_trainer(rank, logging_steps=1, save_steps=2)
    trainer.__class__ = type("Subclass", (mixin, type(trainer)), {})
    digest = check(trainer)
    logged = [entry for entry in trainer.state.log_history if "loss" in entry]
    require(len(logged) == 2, f"{len(logged)} steps were logged")
    require(any(rank.scratch.glob("run/checkpoint-*/trainer_state.json")), "nothing was saved")
    return digest


def above(mixin: type, trainer: Any) -> Any:
    return super(mixin, trainer)


class Of2023:
    def _maybe_log_save_evaluate(
        self, tr_loss: Any, model: Any, trial: Any, epoch: Any, ignore_keys_for_eval: Any
    ) -> None:
        report = above(Of2023, self)._maybe_log_save_evaluate
        report(tr_loss, model, trial, epoch, ignore_keys_for_eval)


class Of2024:
    def log(self, logs: Any) -> None:
        above(Of2024, self).log(logs)

    def _get_train_sampler(self) -> Any:
        return above(Of2024, self)._get_train_sampler()

    def _save_checkpoint(self, model: Any, trial: Any, metrics: Any = None) -> None:
        above(Of2024, self)._save_checkpoint(model, trial, metrics)


class OfAnyYear:
    def log(self, logs: Any, *args: Any, **kwargs: Any) -> None:
        above(OfAnyYear, self).log(logs, *args, **kwargs)


@repro.case("a subclass of 2023")
def of_2023(rank: Rank) -> None:
    train(rank, Of2023)


@repro.case("a subclass of 2024")
def of_2024(rank: Rank) -> None:
    train(rank, Of2024)


@repro.case("a subclass that passes everything on", healthy=True)
def healthy(rank: Rank) -> str:
    return train(rank, OfAnyYear)

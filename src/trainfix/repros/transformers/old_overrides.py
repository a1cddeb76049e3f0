"""Train with subclasses written for an older Trainer, and compare with a plain PyTorch loop."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)


def train(rank: Rank, mixin: type) -> str:
    options = {"logging_steps": 1, "save_strategy": "steps", "save_steps": _trainer.STEPS}
    trainer = _trainer.new_trainer(rank, _trainer.llama(), **options)
    trainer.__class__ = type("Subclass", (mixin, type(trainer)), {})
    trainer.train()
    logged = [entry for entry in trainer.state.log_history if "loss" in entry]
    require(len(logged) == _trainer.STEPS, f"{len(logged)} steps were logged")
    require(any(rank.scratch.glob("run/checkpoint-*/trainer_state.json")), "nothing was saved")
    return _trainer.check(trainer.model, _trainer.llama(), _trainer.BATCH_SIZE)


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

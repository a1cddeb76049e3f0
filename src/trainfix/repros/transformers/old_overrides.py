"""Train with subclasses written for an older Trainer, and compare with a plain PyTorch loop."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

from trainfix.patches.transformers.old_overrides import REPORT, STEP, patch
from trainfix.repros.changes import Examples
from trainfix.repros.jobs.trainer import check, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, releases

examples = Examples(patch)
LOGGED_AND_SAVED = (2, True)


def train(rank: Rank, **methods: Any) -> tuple[int, bool]:
    for name, method in methods.items():
        method.__qualname__ = name  # as errors name it
    # Away from the example's handler: on 4.38, building a Trainer takes another table's row.
    with ThreadPoolExecutor(1) as pool:
        options: dict[str, Any] = {"methods": methods, "logging_steps": 1, "save_steps": 2}
        trainer = pool.submit(new_trainer, rank, **options).result()
    check(trainer)
    logged = [entry for entry in trainer.state.log_history if "loss" in entry]
    return len(logged), any(rank.scratch.glob("run/checkpoint-*/trainer_state.json"))


def above(trainer: Any) -> Any:
    return super(type(trainer), trainer)


@examples.of("def Trainer.log(logs)", gives=LOGGED_AND_SAVED)
def log(rank: Rank) -> Any:
    return train(rank, log=lambda self, logs: above(self).log(logs))


@examples.of("def Trainer._get_train_sampler()", gives=LOGGED_AND_SAVED)
def sampler(rank: Rank) -> Any:
    return train(rank, _get_train_sampler=lambda self: above(self)._get_train_sampler())


def reporting(rank: Rank, report: Any) -> Any:
    def passed_on(self: Any, *args: Any) -> None:
        getattr(above(self), REPORT)(*args)

    return train(rank, passed_on=passed_on, **{REPORT: report})


@examples.of(f"def Trainer.{REPORT}(tr_loss, {STEP})", gives=LOGGED_AND_SAVED)
def report_of_2023(rank: Rank) -> Any:
    return reporting(rank, lambda self, a, b, c, d, e: self.passed_on(a, b, c, d, e))


@examples.of(
    f"def Trainer.{REPORT}(tr_loss, grad_norm, {STEP})",
    gives=LOGGED_AND_SAVED,
    where=releases("transformers", since="4.38"),
)
def report_with_the_norm(rank: Rank) -> Any:
    return reporting(rank, lambda self, a, b, c, d, e, f: self.passed_on(a, b, c, d, e, f))


@examples.of(
    f"def Trainer.{REPORT}(tr_loss, grad_norm, {STEP}, start_time)",
    gives=LOGGED_AND_SAVED,
    where=releases("transformers", since="4.47"),
)
def report_with_the_time(rank: Rank) -> Any:
    return reporting(rank, lambda self, a, b, c, d, e, f, g: self.passed_on(a, b, c, d, e, f, g))


@examples.of("Trainer._save_checkpoint(metrics=)", gives=LOGGED_AND_SAVED)
def save(rank: Rank) -> Any:
    def save_checkpoint(self: Any, model: Any, trial: Any, metrics: Any = None) -> None:
        above(self)._save_checkpoint(model, trial, metrics)

    return train(rank, _save_checkpoint=save_checkpoint)


@examples.of(gives=LOGGED_AND_SAVED)
def passing_everything_on(rank: Rank) -> Any:
    return train(rank, log=lambda self, *args, **kwargs: above(self).log(*args, **kwargs))


repro = examples.reproducer(prepare)

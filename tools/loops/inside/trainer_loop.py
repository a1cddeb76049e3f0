"""A model trained by transformers' Trainer. It owns the loop, so operations run in a callback."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import Trainer, TrainerCallback

from tools.loops.inside import trainer_losses
from tools.loops.inside.accelerate_loop import forget_accelerators
from tools.loops.inside.engine import config_of
from tools.loops.inside.model import Data, data_of, decaying
from tools.loops.inside.script import Script
from tools.loops.inside.trainee import Trainee
from trainfix.repros.jobs import trainer
from trainfix.repros.jobs.deepspeed.optimizers import optimizer_of
from trainfix.repros.kit.reproducer import Rank

transformers.logging.set_verbosity_error()


class InOrder(Trainer):
    def _get_train_sampler(self, *_: Any) -> Any:
        return torch.utils.data.SequentialSampler(self.train_dataset)

    def create_optimizer(self, *_: Any) -> Any:
        self.optimizer: Any = self.optimizer or optimizer_of(self.model, self.model.job)
        return self.optimizer

    def create_scheduler(self, num_training_steps: int, optimizer: Any = None) -> Any:
        if self.model.job.scheduler == "lambda" and self.lr_scheduler is None:
            self.lr_scheduler: Any = decaying(optimizer or self.optimizer)
        return super().create_scheduler(num_training_steps, optimizer)


class Trained(Trainee):
    def start(self) -> None:
        self.model = trainer_losses.model_for(self.job)

    def train(self, folder: Path, batches: int, callback: Any, resume: bool) -> None:
        job = self.job
        forget_accelerators(job)
        zero: Any = {"deepspeed": config_of(job)} if job.deepspeed else {}
        arguments = trainer.arguments(
            Rank(self.ranks[0], job.ranks, folder),
            job._replace(optimizer="sgd", scheduler="none"),  # `InOrder` makes its own
            per_device_eval_batch_size=1,
            max_steps=batches // job.accumulation,
            label_names=["labels"],
            **zero,
        )
        places = [(batch, rank) for batch in range(batches) for rank in range(job.ranks)]
        rows = [_row(data_of(job, *place)) for place in places]
        kind, options = (
            trainer_losses.subclass_for(job, InOrder),
            trainer_losses.options_for(job),
        )
        self.trainer = kind(
            self.model, arguments, train_dataset=rows, callbacks=[callback], **options
        )
        self.trainer.train(resume_from_checkpoint=resume or None)
        self.trainer.accelerator.wait_for_everyone()

    def step(self) -> None:
        """Trainer has taken it."""

    def groups(self) -> list[dict[str, Any]]:
        return list(self.trainer.optimizer.param_groups)

    def evaluate(self, data: Data) -> Any:
        return torch.tensor(self.trainer.evaluate([_row(data)] * self.job.ranks)["eval_loss"])


def _row(data: Data) -> dict[str, torch.Tensor]:
    return {"inputs": data.inputs, "labels": data.targets}


class TrainerScript(Script, TrainerCallback):
    """`load` stops Trainer at a checkpoint, and resumes in a new one."""

    trainee: Trained

    def perform_all(self) -> None:
        batches = sum(action.operation.name == "batch" for action in self.actions)
        self.trainee.train(self.folder, batches, self, resume=False)
        while self._is_at("load"):
            self.trainee.start()
            self.trainee.train(self.folder, batches, self, resume=True)

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.trainee.freeze_again()
        self._advance(may_stop=False)

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._leave_batch(may_stop=False)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self._leave_batch(may_stop=state.global_step < state.max_steps)
        if self._is_at("load"):
            control.should_save = control.should_training_stop = True

    def _leave_batch(self, may_stop: bool) -> None:
        self.end_micro_batch()
        self.position += 1
        self._advance(may_stop)

    def _advance(self, may_stop: bool) -> None:
        """Up to the next micro-batch, or to a `load` that has something to resume."""
        while self.position < len(self.actions) and not self._is_at("batch"):
            if not self._is_at("load"):
                self.perform_next()
            elif may_stop:
                return
            else:
                self.position += 1
        self.trainee.model.skipped = self.skipped(self.trainee.ranks[0])

    def _is_at(self, name: str) -> bool:
        return self.position < len(self.actions) and self.action.operation.name == name

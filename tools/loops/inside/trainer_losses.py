"""The models, loss functions and subclasses that users of Trainer write.

Each means the average of its micro-batches' objectives.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from tools.loops.inside.model import Model, attacked, objective
from trainfix.repros.jobs.job import Job


class MeanModel(Model):
    def forward(self, inputs: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        return self.outputs(inputs, labels, None)

    def outputs(self, inputs: torch.Tensor, labels: torch.Tensor | None, count: Any) -> Any:
        logits = self.through_the_layers(inputs)
        if labels is None:
            return {"logits": logits}
        loss = objective(self.job, logits, labels, count)
        if self.job.loss == "constant-model" and self.training:
            loss = loss / self.job.accumulation
        return {"loss": loss, "logits": logits}


class KeywordModel(MeanModel):
    """Trainer takes a model with keyword arguments for one that divides by the count."""

    def forward(  # type: ignore[override]
        self, inputs: torch.Tensor, labels: Any = None, **loss_kwargs: Any
    ) -> Any:
        count = loss_kwargs.get("num_items_in_batch") if self.job.loss == "count-model" else None
        return self.outputs(inputs, labels, count)


def model_for(job: Job) -> Model:
    is_plain = job.loss == "model" or job.loss.endswith("func")
    return (MeanModel if is_plain else KeywordModel)(job)


def options_for(job: Job) -> dict[str, Any]:
    is_function = job.loss.endswith("func")
    return {"compute_loss_func": functools.partial(_loss_func, job)} if is_function else {}


def _loss_func(job: Job, outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
    count = num_items_in_batch if job.loss == "count-func" else None
    return objective(job, outputs["logits"], labels, count)


def subclass_for(job: Job, trainer: Any) -> Any:
    class OwnLoss(trainer):
        def compute_loss(
            self,
            model: Any,
            inputs: Any,
            return_outputs: bool = False,
            num_items_in_batch: Any = None,
        ) -> Any:
            if job.loss == "super-method":
                return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
            outputs = model(inputs["inputs"])
            count = num_items_in_batch if job.loss == "count-method" else None
            loss = objective(job, outputs["logits"], inputs["labels"], count)
            if count is not None and getattr(self.args, "average_tokens_across_devices", False):
                loss = loss * self.args.world_size  # the count is then that of all ranks
            if job.loss == "divided-method" and model.training:
                loss = loss / self.args.gradient_accumulation_steps
            if job.loss == "constant-method" and model.training:
                loss = loss / job.accumulation
            return (loss, outputs) if return_outputs else loss

    class OldLoss(trainer):
        accumulated_loss = 0.0  # only for the log

        def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
            outputs = model(inputs["inputs"])
            loss = objective(job, outputs["logits"], inputs["labels"])
            self.accumulated_loss += loss.item()
            return (loss, outputs) if return_outputs else loss

    own_loss = OldLoss if job.loss == "old-method" else OwnLoss
    base: Any = own_loss if job.loss.endswith("method") else trainer

    class OwnStep(base):
        def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
            second = {**inputs, "inputs": attacked(inputs["inputs"])}
            loss = super().training_step(model, inputs, num_items_in_batch)
            if job.override == "second-backward":
                count = {} if base is OldLoss else {"num_items_in_batch": num_items_in_batch}
                self.accelerator.backward(self.compute_loss(model, second, **count))
            if job.override == "own-cure" and self.accelerator.sync_gradients:
                for weight in model.parameters():
                    if weight.grad is not None:
                        weight.grad /= self.args.gradient_accumulation_steps
            return loss

    return base if job.override == "none" else OwnStep

"""The models, loss functions and subclasses that users of Trainer write.

Each means the average of its micro-batches' objectives.
"""

from __future__ import annotations

import functools
from typing import Any

import torch

from tools.loops.inside.model import Model, attacked, objective
from tools.loops.setups import Setup


class MeanModel(Model):
    def forward(self, inputs: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        return self.outputs(inputs, labels, None)

    def outputs(self, inputs: torch.Tensor, labels: torch.Tensor | None, count: Any) -> Any:
        logits = self.logits(inputs)
        if labels is None:
            return {"logits": logits}
        loss = objective(self.setup, logits, labels, count)
        if self.setup.loss == "model-constant" and self.training:
            loss = loss / self.setup.accumulation
        return {"loss": loss, "logits": logits}


class KeywordModel(MeanModel):
    """Trainer takes a model with keyword arguments for one that divides by the count."""

    def forward(  # type: ignore[override]
        self, inputs: torch.Tensor, labels: Any = None, **loss_kwargs: Any
    ) -> Any:
        count = loss_kwargs.get("num_items_in_batch") if self.setup.loss == "model-count" else None
        return self.outputs(inputs, labels, count)


def model_for(setup: Setup) -> Model:
    is_plain = setup.loss == "model" or setup.loss.startswith("func")
    return (MeanModel if is_plain else KeywordModel)(setup)


def options_for(setup: Setup) -> dict[str, Any]:
    is_function = setup.loss.startswith("func")
    return {"compute_loss_func": functools.partial(_loss_func, setup)} if is_function else {}


def _loss_func(setup: Setup, outputs: Any, labels: Any, num_items_in_batch: Any = None) -> Any:
    count = num_items_in_batch if setup.loss == "func-count" else None
    return objective(setup, outputs["logits"], labels, count)


def subclass_for(setup: Setup, trainer: Any) -> Any:
    class OwnLoss(trainer):
        def compute_loss(
            self,
            model: Any,
            inputs: Any,
            return_outputs: bool = False,
            num_items_in_batch: Any = None,
        ) -> Any:
            if setup.loss == "method-super":
                return super().compute_loss(model, inputs, return_outputs, num_items_in_batch)
            outputs = model(inputs["inputs"])
            count = num_items_in_batch if setup.loss == "method-count" else None
            loss = objective(setup, outputs["logits"], inputs["labels"], count)
            if count is not None and getattr(self.args, "average_tokens_across_devices", False):
                loss = loss * self.args.world_size  # the count is then that of all ranks
            if setup.loss == "method-divided" and model.training:
                loss = loss / self.args.gradient_accumulation_steps
            if setup.loss == "method-constant" and model.training:
                loss = loss / setup.accumulation
            return (loss, outputs) if return_outputs else loss

    class OldLoss(trainer):
        accumulated_loss = 0.0  # only for the log

        def compute_loss(self, model: Any, inputs: Any, return_outputs: bool = False) -> Any:
            outputs = model(inputs["inputs"])
            loss = objective(setup, outputs["logits"], inputs["labels"])
            self.accumulated_loss += loss.item()
            return (loss, outputs) if return_outputs else loss

    own_loss = OldLoss if setup.loss == "method-old" else OwnLoss
    base: Any = own_loss if setup.loss.startswith("method") else trainer

    class OwnStep(base):
        def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
            second = {**inputs, "inputs": attacked(inputs["inputs"])}
            loss = super().training_step(model, inputs, num_items_in_batch)
            if setup.override == "second-backward":
                count = {} if base is OldLoss else {"num_items_in_batch": num_items_in_batch}
                self.accelerator.backward(self.compute_loss(model, second, **count))
            if setup.override == "own-cure" and self.accelerator.sync_gradients:
                for weight in model.parameters():
                    if weight.grad is not None:
                        weight.grad /= self.args.gradient_accumulation_steps
            return loss

    return base if setup.override == "none" else OwnStep

"""The ways in which a user of Trainer computes a loss. All mean the mean over the step's items."""

from __future__ import annotations

from typing import Any

import torch

from tools.loops.inside.model import Model


def squared_error(logits: torch.Tensor, labels: torch.Tensor, count: Any = None) -> torch.Tensor:
    errors = (logits - labels).pow(2)
    return errors.mean() if count is None else errors.sum() / count


class MeanModel(Model):
    def forward(self, inputs: torch.Tensor, labels: torch.Tensor | None = None) -> Any:
        return self.outputs(inputs, labels, None)

    def outputs(self, inputs: torch.Tensor, labels: torch.Tensor | None, count: Any) -> Any:
        logits = self.logits(inputs)
        loss = {} if labels is None else {"loss": squared_error(logits, labels, count)}
        return {**loss, "logits": logits}


class CountingModel(MeanModel):
    """Trainer takes a model with keyword arguments for one that divides by the count."""

    def forward(  # type: ignore[override]
        self, inputs: torch.Tensor, labels: Any = None, **options: Any
    ) -> Any:
        return self.outputs(inputs, labels, options.get("num_items_in_batch"))


def mean_func(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
    return squared_error(outputs["logits"], labels)


def count_func(outputs: Any, labels: torch.Tensor, num_items_in_batch: Any = None) -> torch.Tensor:
    return squared_error(outputs["logits"], labels, num_items_in_batch)


FUNCTIONS = {"func-mean": mean_func, "func-count": count_func}


class OwnComputeLoss:
    """Goes before Trainer among a subclass's bases."""

    args: Any
    model: Model

    def compute_loss(
        self, model: Any, inputs: Any, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        kind, outputs = self.model.setup.loss, model(inputs["inputs"])
        count = num_items_in_batch if kind == "method-count" else None
        loss = squared_error(outputs["logits"], inputs["labels"], count)
        if count is not None and getattr(self.args, "average_tokens_across_devices", False):
            loss = loss * self.args.world_size  # the count is then that of all ranks
        if kind == "method-divided" and model.training:
            loss = loss / self.args.gradient_accumulation_steps
        return (loss, outputs) if return_outputs else loss

"""Models as users wrap or alter them, which no job names."""

from __future__ import annotations

from typing import Any, Callable

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.language import Row


class TakesNoCount(torch.nn.Module):
    """A model of the user's, whose loss is a mean."""

    def __init__(self) -> None:
        super().__init__()
        self.inner = language.llama()

    def forward(self, input_ids: Any, labels: Any = None, attention_mask: Any = None) -> Any:
        return self.inner(input_ids, attention_mask, labels=labels)


class DropsTheCount(TakesNoCount):
    """The same, with the keyword arguments that make Trainer give it the count."""

    def forward(
        self, input_ids: Any, labels: Any = None, attention_mask: Any = None, **loss_kwargs: Any
    ) -> Any:
        return super().forward(input_ids, labels, attention_mask)


def uncounted_llama() -> Any:
    """A stock head whose loss is a mean on every release."""
    model = language.llama()
    model.accepts_loss_kwargs = False
    return model


def of_another_name(make_model: Callable[[], Any] = language.llama) -> Any:
    """Trainer shifts for label smoothing only if it knows the name."""
    model = make_model()
    model.__class__ = type("Assistant", (type(model),), {})
    return model


def shifted(rows: list[Row]) -> list[Row]:
    return [{**row, "labels": row["labels"].roll(-1)} for row in rows]


def prompted(make_model: Callable[[], Any] = language.llama) -> Any:
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(make_model(), config)


def after_the_prompt(model: Any, batch: Row) -> torch.Tensor:
    logits = model(input_ids=batch["input_ids"]).logits[:, -batch["labels"].shape[1] - 1 : -1]
    return language.token_loss(logits, batch["labels"], shifts=False)

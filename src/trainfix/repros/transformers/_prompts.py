"""A model under PEFT's prompt tuning, and its loss written out."""

from __future__ import annotations

from typing import Any, Callable

import torch

from trainfix.repros.transformers import _whole_batch as whole

# Short enough to fit with the prompt.
ROWS = [{name: part[2:] for name, part in row.items()} for row in whole.texts([whole.LENGTH] * 8)]


def prompted(make_model: Callable[[], Any]) -> Any:
    import peft

    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=2)
    return peft.get_peft_model(make_model(), config)


def after_the_prompt(model: Any, batch: Any) -> Any:
    logits = model(input_ids=batch["input_ids"]).logits[:, -batch["labels"].shape[1] - 1 : -1]
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1), batch["labels"].flatten())

"""Trainer writes the state of a model itself if that has no `save_pretrained` that it knows."""

from __future__ import annotations

import sys
from typing import Any

SAVE = "transformers.trainer:Trainer._save"


def is_plain_module(trainer: Any) -> bool:
    from transformers import PreTrainedModel

    peft_model = getattr(sys.modules.get("peft"), "PeftModel", PreTrainedModel)
    model = trainer.model
    while not isinstance(model, (PreTrainedModel, peft_model)):
        inner = model._modules.get("_orig_mod", model._modules.get("module"))
        if inner is None:
            return True
        model = inner
    return False

"""What stands for the things that diffusers dropped."""

from __future__ import annotations

from typing import Any

import torch
from diffusers import loaders


def text_encoder_lora_state_dict(text_encoder: Any) -> dict[str, Any]:
    found = {
        name: weight
        for name, weight in text_encoder.state_dict().items()
        if ".self_attn." in name and ".lora_linear_layer." in name
    }
    if not found:
        raise ValueError(
            "trainfix: this text encoder has none of diffusers' own LoRA layers, so nothing would "
            "be saved. For a PEFT adapter, use `get_peft_model_state_dict`."
        )
    return found


class CaptionProjection(torch.nn.Module):  # type: ignore[misc]
    """Its checkpoints hold `y_embedding`, which its successor has no place for."""

    def __init__(self, in_features: int, hidden_size: int, num_tokens: int = 120) -> None:
        super().__init__()
        self.linear_1 = torch.nn.Linear(in_features, hidden_size)
        self.act_1 = torch.nn.GELU("tanh")
        self.linear_2 = torch.nn.Linear(hidden_size, hidden_size)
        self.register_buffer("y_embedding", torch.randn(num_tokens, in_features) / in_features**0.5)

    def forward(self, caption: Any, force_drop_ids: object = None) -> Any:
        return self.linear_2(self.act_1(self.linear_1(caption)))


def __getattr__(name: str) -> Any:
    """The mixins that gave a model `from_single_file`."""
    if not name.startswith("FromOriginal"):
        raise AttributeError(name)
    return getattr(loaders, "FromOriginalModelMixin", None) or loaders.FromOriginalControlNetMixin

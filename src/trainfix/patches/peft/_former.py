"""What PEFT had before 0.5."""

from __future__ import annotations

from typing import Any


def mark_only_lora_as_trainable(model: Any, bias: str = "none") -> None:
    """bias: which biases train too: "none", "all", or "lora_only" for the adapted layers'."""
    from peft.tuners.lora import LoraLayer

    if bias not in ("none", "all", "lora_only"):
        raise ValueError(f'`bias` is "none", "all" or "lora_only", not {bias!r}.')
    for name, weight in model.named_parameters():
        if bias == "all" and "bias" in name:
            weight.requires_grad = True
        elif "lora_" not in name:
            weight.requires_grad = False
    for layer in model.modules() if bias == "lora_only" else ():
        adapted = getattr(layer, "base_layer", layer)
        if isinstance(layer, LoraLayer) and getattr(adapted, "bias", None) is not None:
            adapted.bias.requires_grad = True

"""Small models with LoRA adapters, and what each adapter adds to a layer."""

from __future__ import annotations

from typing import Any

import torch

WIDTH = 8


def two_layers() -> Any:
    """Their names are `block.q` and `block.v`."""
    torch.manual_seed(0)
    layers = {name: torch.nn.Linear(WIDTH, WIDTH) for name in "qv"}
    return torch.nn.ModuleDict({"block": torch.nn.ModuleDict(layers)})


def config(**options: Any) -> Any:
    import peft

    usual = {"r": 2, "lora_alpha": 2, "target_modules": ["q", "v"], "init_lora_weights": False}
    return peft.LoraConfig(**{**usual, **options})


def adapted(**options: Any) -> Any:
    import peft

    return peft.get_peft_model(two_layers(), config(**options))


def layers_of(model: Any, adapter: str = "default") -> dict[str, Any]:
    named = model.base_model.model.named_modules()
    return {name: layer for name, layer in named if adapter in getattr(layer, "scaling", ())}


def scales_of(model: Any, adapter: str = "default") -> dict[str, float]:
    return {name: layer.scaling[adapter] for name, layer in layers_of(model, adapter).items()}


def deltas_of(model: Any, adapter: str = "default") -> dict[str, torch.Tensor]:
    layers = layers_of(model, adapter)
    return {name: layer.get_delta_weight(adapter).detach() for name, layer in layers.items()}

"""Small models with LoRA adapters, and what each adapter adds to a layer."""

from __future__ import annotations

import importlib
import json
from typing import Any, Callable

import torch

from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer

WIDTH = 8


def reproducer() -> Reproducer:
    return Reproducer(lambda: importlib.import_module("peft"))


def two_layers() -> Any:
    """Their names are `block.q` and `block.v`."""
    torch.manual_seed(0)
    layers = {name: torch.nn.Linear(WIDTH, WIDTH) for name in "qv"}
    return placed(torch.nn.ModuleDict({"block": torch.nn.ModuleDict(layers)}))


def sequence(*layers: Callable[[], Any]) -> Any:
    """Their names are "0", "1" and so on."""
    torch.manual_seed(0)
    return placed(torch.nn.Sequential(*(build() for build in layers)))


def linear() -> Any:
    return torch.nn.Linear(4, 4)


def config(**options: Any) -> Any:
    import peft

    usual = {"r": 2, "lora_alpha": 2, "target_modules": ["q", "v"], "init_lora_weights": False}
    return peft.LoraConfig(**{**usual, **options})


def adapted(base: Any = None, *targets: str, **options: Any) -> Any:
    import peft

    options.setdefault("target_modules", list(targets or "qv"))
    return peft.get_peft_model(two_layers() if base is None else base, config(**options))


def trainable(model: Any) -> dict[str, Any]:
    return {name: weight for name, weight in model.named_parameters() if weight.requires_grad}


def save(model: Any, rank: Rank, **keys: Any) -> None:
    """With these keys in its config too, as another release would write them."""
    model.save_pretrained(str(rank.scratch))
    path = rank.scratch / "adapter_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))


def load(base: Any, rank: Rank, **options: Any) -> Any:
    import peft

    return peft.PeftModel.from_pretrained(base, str(rank.scratch), **options)


def layers_of(model: Any, adapter: str = "default") -> dict[str, Any]:
    named = model.base_model.model.named_modules()
    return {name: layer for name, layer in named if adapter in getattr(layer, "scaling", ())}


def scales_of(model: Any, adapter: str = "default") -> dict[str, float]:
    return {name: layer.scaling[adapter] for name, layer in layers_of(model, adapter).items()}


def deltas_of(model: Any, adapter: str = "default") -> dict[str, torch.Tensor]:
    layers = layers_of(model, adapter)
    return {name: layer.get_delta_weight(adapter).detach() for name, layer in layers.items()}

from __future__ import annotations

import math
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

LAYER = "peft.tuners.lora.layer:LoraLayer"
STABILIZED = "_trainfix_rslora"  # adapters' names, on the layer, so that a copy of it has them

patch = Patch(
    "peft-rslora-rescaled",
    summary="`set_scale` and `unscale_layer()` give an rsLoRA adapter the scale of a plain one",
    symptoms=[SILENT],
    cause="Both start again from `lora_alpha / r`, where rsLoRA divides by the root of `r`.",
    fix="Starts from the scale that the adapter was built with.",
    affects=releases("peft", since=Edge("0.8", LAYER, text="use_rslora"), fixed="0.18"),
    meets=rare("rescaling an rsLoRA adapter"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/pull/2775"],
    unpatched="rescaling an rsLoRA adapter also divided it by the root of its rank.",
    limits="A scale that already makes up for the root looks like any other: remove that factor.",
    fingerprint=Fingerprint(f"{LAYER}.set_scale", digests=["041f9346b98f", "b5c2aed3d041"]),
)


@patch.wrap("peft.tuners.tuners_utils:BaseTuner.inject_adapter")
def note_the_layers(
    original: Original, self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    from peft.tuners.lora import LoraLayer

    result = original(self, model, adapter_name, *args, **kwargs)
    uses_root = getattr(self.peft_config[adapter_name], "use_rslora", False)
    for layer in model.modules():
        if isinstance(layer, LoraLayer) and adapter_name in layer.scaling:
            if uses_root and layer.scaling[adapter_name] == _rooted(layer, adapter_name, 1):
                vars(layer).setdefault(STABILIZED, set()).add(adapter_name)
            else:  # the name may have been a deleted adapter's
                vars(layer).get(STABILIZED, set()).discard(adapter_name)
    return result


@patch.wrap(f"{LAYER}.set_scale")
def scale_from_the_root(original: Original, self: Any, adapter: str, scale: Any) -> None:
    original(self, adapter, scale)
    _correct(self, adapter, scale)


@patch.wrap(f"{LAYER}.unscale_layer")
def reset_to_the_root(original: Original, self: Any, scale: Any = None) -> None:
    original(self, scale)
    if scale is None:
        for adapter in self.active_adapters:
            if adapter in self.lora_A:
                _correct(self, adapter, 1)


def _correct(layer: Any, adapter: str, scale: Any) -> None:
    if adapter in vars(layer).get(STABILIZED, ()) and adapter in layer.scaling:
        layer.scaling[adapter] = _rooted(layer, adapter, scale)
        if layer.r[adapter] > 1 and not (isinstance(scale, (int, float)) and scale == 0):
            patch.trigger(by=1 - layer.r[adapter] ** -0.5, of="the adapter's scale")


def _rooted(layer: Any, adapter: str, scale: Any) -> Any:
    return scale * layer.lora_alpha[adapter] / math.sqrt(layer.r[adapter])

from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

ADD = "peft.tuners.lora.model:LoraModel.add_weighted_adapter"

patch = Patch(
    "peft-weighted-adapter-patterns",
    summary="`add_weighted_adapter` scales the sum again by the first adapter's options",
    symptoms=[SILENT],
    cause="The sum's weights already include each scale, but its config keeps the first adapter's "
    "`use_rslora`, and before 0.16 its `alpha_pattern` and `rank_pattern`.",
    fix="Gives each layer of the sum a scale of 1, and says so in its config.",
    affects=releases("peft", since="0.6", fixed="0.22"),
    meets=rare("add_weighted_adapter, rsLoRA or patterns"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/pull/2550"],
    unpatched="`add_weighted_adapter` scaled some layers of the sum a second time.",
    fingerprint=Fingerprint(ADD, digests=["91f2714df5dc", "d1084c47f6c0", "fad569b0fdce"]),
)


@patch.wrap(ADD)
def scale_only_once(
    original: Original,
    self: Any,
    adapters: Any,
    weights: Any,
    adapter_name: str,
    *args: Any,
    **kwargs: Any,
) -> Any:
    from peft.tuners.lora import LoraLayer

    existed = adapter_name in self.peft_config
    result = original(self, adapters, weights, adapter_name, *args, **kwargs)
    layers = [
        module
        for module in self.modules()
        if isinstance(module, LoraLayer) and adapter_name in module.scaling
    ]
    if existed or all(layer.scaling[adapter_name] == 1 for layer in layers):
        return result
    patch.trigger()
    config = self.peft_config[adapter_name]
    ranks = [_rank_of(layer, adapter_name) for layer in layers]
    if set(ranks) == {config.r}:  # an SVD gives every layer that rank
        config.rank_pattern = {}
    config.alpha_pattern = dict(config.rank_pattern)
    if getattr(config, "use_rslora", False):
        config.use_rslora = False
    for layer, rank in zip(layers, ranks):
        layer.r[adapter_name] = layer.lora_alpha[adapter_name] = rank
        layer.scaling[adapter_name] = 1.0
    return result


def _rank_of(layer: Any, adapter: str) -> int:
    is_embedding = adapter in layer.lora_embedding_A
    return len(layer.lora_embedding_A[adapter] if is_embedding else layer.lora_A[adapter].weight)

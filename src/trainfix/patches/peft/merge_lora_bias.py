from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

LAYERS = "peft.tuners.lora.layer"

patch = Patch(
    "peft-merge-lora-bias",
    summary="With `lora_bias=True`, an adapter merges into another model than was trained",
    symptoms=[SILENT],
    cause="The forward pass scales the adapter's bias by `lora_alpha / r`, and merging does not.",
    fix="Scales it when merging and unmerging.",
    affects=releases("peft", since=Edge("0.14", LAYERS, text="lora_bias"), fixed="0.16"),
    meets=rare("merging with lora_bias=True"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/peft/pull/2489"],
    unpatched="merging added the adapter's bias without its scale.",
    limits="Quantised layers are left alone.",
    fingerprint=Fingerprint(f"{LAYERS}:Linear.merge", digests=["911efeda8dba"]),
)


@patch.wrap(f"{LAYERS}:Linear.merge")
@patch.wrap(f"{LAYERS}:Linear.unmerge")
@patch.wrap(f"{LAYERS}:_ConvNd.merge")
@patch.wrap(f"{LAYERS}:_ConvNd.unmerge")
def scale_the_bias(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    # `lora_bias` still names an adapter that was deleted.
    names = [
        adapter
        for adapter, scale in self.scaling.items()
        if scale != 1 and self.lora_bias.get(adapter)
    ]
    kept = {name: self.lora_B[name].bias.data for name in names}
    before = set(self.merged_adapters)
    try:
        for name, bias in kept.items():
            self.lora_B[name].bias.data = bias * self.scaling[name]
        return original(self, *args, **kwargs)
    finally:
        for name, bias in kept.items():
            self.lora_B[name].bias.data = bias
        merged = [kept[name] for name in set(self.merged_adapters) - before if name in kept]
        if any(not bias.is_meta and bias.any() for bias in merged):
            patch.trigger()

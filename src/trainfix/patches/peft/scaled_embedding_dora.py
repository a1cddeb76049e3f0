from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.peft import _scale_history
from trainfix.patches.peft._embedding_scale import scale_of

EMBEDDING = _scale_history.EMBEDDING
MERGED = "_trainfix_dora"  # on the layer, so that a copy of it can unmerge

patch = Patch(
    "peft-scaled-embedding-dora",
    summary="DoRA on a scaled embedding, as in Gemma 3, merges into another model than was trained",
    symptoms=[SILENT],
    cause="The adapter's output is added after the embedding's scale, but once it is merged into "
    "the weight it is scaled too. Before 0.16 the merge also leaves out DoRA's magnitudes.",
    fix="Merges to the weight that gives the trained output, and unmerges from it. Training and "
    "saved adapters stay as they are.",
    affects=releases(
        "peft", since=Edge("0.13", EMBEDDING, text="DoraEmbeddingLayer"), fixed="0.18"
    ),
    meets=rare("merging DoRA on Gemma's embedding"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/pull/2839"],
    unpatched="merging DoRA into an embedding gave other outputs than the adapter was trained on.",
    limits="Several adapters that are merged into one embedding are left alone. The scale is "
    "divided out only where `peft-scaled-embedding-merge` would do so.",
    fingerprint=Fingerprint(f"{EMBEDDING}.forward", digests=["027194335e1d", "2f3aa665e3dc"]),
)
_scale_history.follow(patch)


@patch.wrap(f"{EMBEDDING}.merge")
def merge_as_trained(
    original: Original, self: Any, safe_merge: bool = False, adapter_names: Any = None
) -> Any:
    asked = self.active_adapters if adapter_names is None else adapter_names
    names = [name for name in asked if name in self.lora_embedding_A]
    scale = None if self.merged or len(names) != 1 else _scale_to_divide_by(self, names[0])
    if scale is None:
        return original(self, safe_merge, adapter_names)
    base, delta = self.get_base_layer(), self.get_delta_weight(names[0]).detach()
    dora, weight = self.lora_magnitude_vector[names[0]], base.weight.detach()
    factor = dora.weight.detach() / dora.get_weight_norm(weight, delta.T, 1)
    right = (factor * (weight + delta / scale)).to(weight.dtype)
    result = original(self, safe_merge, adapter_names)
    if not right.equal(base.weight.data):
        patch.trigger()
        base.weight.data.copy_(right)
        vars(self)[MERGED] = names[0], factor, scale
    return result


def _scale_to_divide_by(layer: Any, adapter: str) -> float | None:
    base = layer.get_base_layer()
    if not layer.use_dora.get(adapter) or base.weight.is_meta:
        return None
    scale, is_newer = scale_of(base), _scale_history.read_newer_adapter.is_set()
    if scale and scale != 1 and not is_newer and _scale_history.lacks_the_scale(layer, adapter):
        return float(scale)
    return None if hasattr(layer, "lora_variant") else 1.0  # the magnitudes are still left out


@patch.wrap(f"{EMBEDDING}.unmerge")
def unmerge_as_merged(original: Original, self: Any) -> Any:
    adapter, factor, scale = vars(self).pop(MERGED, (None, None, None))
    if self.merged_adapters != [adapter]:
        return original(self)
    base, delta = self.get_base_layer(), self.get_delta_weight(adapter).detach()
    right = base.weight.detach() / factor.to(delta.device) - delta / scale
    result = original(self)
    base.weight.data.copy_(right)
    return result

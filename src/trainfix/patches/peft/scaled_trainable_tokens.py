from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.peft._embedding_scale import scale_of

FORWARD = "peft.tuners.trainable_tokens.layer:TrainableTokensLayer.forward_adapters"

patch = Patch(
    "peft-scaled-trainable-tokens",
    summary="Trainable tokens take the scale off every token's embedding, as in Gemma 3",
    symptoms=[SILENT],
    cause="The layer looks tokens up by itself, and so skips the embedding's own `forward`.",
    fix="Applies the embedding's scale, as the base model and the merged one do.",
    affects=releases("peft", since="0.15", fixed="0.18"),
    links=["https://github.com/huggingface/peft/pull/2825"],
    unpatched="the model read embeddings that lacked their scale.",
    limits="An adapter that was trained without the scale should be trained again.",
    fingerprint=Fingerprint(FORWARD, digests=["96223c81389b"]),
)


@patch.wrap(FORWARD)
def apply_the_scale(
    original: Original, self: Any, x: Any, active_adapters: Any, *args: Any, **kwargs: Any
) -> Any:
    looks_up = active_adapters and not (self.disable_adapters or self.merged)
    scale = scale_of(self.base_layer) if looks_up else None
    result = original(self, x, active_adapters, *args, **kwargs)
    if scale is None:
        return result
    if not patch.triggered and scale != 1:
        patch.trigger()
    return result * scale

from __future__ import annotations

import threading
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.peft import _token_scale
from trainfix.patches.peft._embedding_scale import scale_of

FORWARD = f"{_token_scale.LAYER}.forward_adapters"

patch = Patch(
    "peft-scaled-trainable-tokens",
    summary="Trainable tokens take the scale off every token's embedding, as in Gemma 3",
    symptoms=[SILENT],
    cause="The layer looks tokens up by itself, and so skips the embedding's own `forward`.",
    fix="Applies the embedding's scale, as the base model and the merged one do.",
    affects=releases("peft", since="0.15", fixed="0.18"),
    meets=rare("trainable tokens in Gemma"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/peft/pull/2825"],
    unpatched="the model read embeddings that lacked their scale.",
    limits=f"It adds `{_token_scale.KEY}` to the saved config, which PEFT alone ignores with a "
    "warning. An adapter from before PEFT 0.18 that lacks this key runs unscaled, as it was "
    "trained, and gets a warning. Loading a bare state dict does not change whether an adapter is "
    "scaled.",
    fingerprint=Fingerprint(FORWARD, digests=["96223c81389b"]),
)
_has_warned = threading.Event()
_token_scale.follow(patch)


@patch.wrap(FORWARD)
def apply_the_scale(
    original: Original, self: Any, x: Any, active_adapters: Any, *args: Any, **kwargs: Any
) -> Any:
    looks_up = active_adapters and not (self.disable_adapters or self.merged)
    scale = scale_of(self.base_layer) if looks_up else None
    result = original(self, x, active_adapters, *args, **kwargs)
    if scale is None:
        return result
    unscaled = _token_scale.unscaled_adapters(self).intersection(active_adapters)
    if unscaled:
        if not _has_warned.is_set() and scale != 1:
            _warn_of_the_missing_key(min(unscaled))
        return result
    if not patch.triggered and scale != 1:
        patch.trigger()
    return result * scale


def _warn_of_the_missing_key(adapter: str) -> None:
    _has_warned.set()
    warn(
        f"{patch.id} runs the tokens of {adapter!r} as PEFT does, without the embedding's scale. "
        "That is how PEFT before 0.18 trains them, and merging will change the model's output. If "
        "they were trained with the scale, as under trainfix 0.4, add "
        f'`"{_token_scale.KEY}": true` to their adapter_config.json.'
    )

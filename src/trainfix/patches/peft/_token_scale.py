"""Keep, with saved trainable tokens, whether they were trained with the embedding's scale.

PEFT 0.18 and this patch train with it, and both leave a key in `adapter_config.json`. The answer
travels from there to the layer on the loaded tensors, as several loaders lie between the two.
"""

from __future__ import annotations

import json
from typing import Any

from trainfix.core.declaration import Original, Patch
from trainfix.patches._overrides import override_name
from trainfix.patches.peft._embedding_scale import scale_of

LAYER = "peft.tuners.trainable_tokens.layer:TrainableTokensLayer"
CONFIG = "peft.config:PeftConfigMixin"
FILES = "peft.utils.save_and_load"
WEIGHTS = "trainable_tokens_delta"
KEY = "trained_with_embed_scale"
SCALED = "_trainfix_scaled"  # on a loaded tensor, and on a config that is about to be saved
UNSCALED = "_trainfix_unscaled"  # adapters' names, on the weights, which tied layers share
HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def unscaled_adapters(layer: Any) -> set[str]:
    names: set[str] = vars(layer.trainable_tokens_delta).get(UNSCALED, set())
    return names


def follow(patch: Patch) -> None:
    patch.wrap(f"{LAYER}.update_layer")(_begin)
    patch.wrap(f"{LAYER}._load_from_state_dict")(_note_a_load)
    patch.wrap(f"{FILES}:load_peft_weights")(_mark_the_tensors)
    patch.wrap(f"{FILES}:get_peft_model_state_dict")(_mark_the_config)
    patch.wrap(f"{CONFIG}.save_pretrained")(_write_the_key)
    patch.wrap(f"{CONFIG}.from_json_file")(_drop_the_key)


def _begin(original: Original, self: Any, adapter_name: str, **kwargs: Any) -> Any:
    if not kwargs.get("tied_adapter"):
        unscaled_adapters(self).discard(adapter_name)  # a deleted adapter may have had the name
    return original(self, adapter_name, **kwargs)


def _note_a_load(
    original: Original, self: Any, state_dict: Any, prefix: str, *args: Any, **kwargs: Any
) -> Any:
    weights = self.trainable_tokens_delta
    for name in weights:
        is_scaled = getattr(state_dict.get(f"{prefix}{WEIGHTS}.{name}"), SCALED, None)
        if is_scaled:
            unscaled_adapters(self).discard(name)
        elif is_scaled is not None:
            vars(weights).setdefault(UNSCALED, set()).add(name)
    return original(self, state_dict, prefix, *args, **kwargs)


def _mark_the_tensors(original: Original, model_id: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = original(model_id, *args, **kwargs)
    tokens = [tensor for name, tensor in loaded.items() if WEIGHTS in name]
    saved = _saved_config(model_id, kwargs) if tokens else None
    if saved is not None:
        for tensor in tokens:
            setattr(tensor, SCALED, bool(saved.get(KEY, "peft_version" in saved)))
    return loaded


def _saved_config(model_id: Any, options: dict[str, Any]) -> Any:
    from peft.utils import CONFIG_NAME
    from transformers.utils import cached_file

    given = {name: options[name] for name in HUB_OPTIONS if options.get(name) is not None}
    try:
        with open(cached_file(model_id, CONFIG_NAME, **given), encoding="utf-8") as file:
            return json.load(file)
    except (OSError, ValueError):  # PEFT can load the weights without it
        return None


def _mark_the_config(
    original: Original,
    model: Any,
    state_dict: Any = None,
    adapter_name: str = "default",
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Each way to save an adapter asks for its weights before it writes the config."""
    from peft.tuners.trainable_tokens import TrainableTokensLayer

    weights = original(model, state_dict, adapter_name, *args, **kwargs)
    if any(WEIGHTS in name for name in weights):
        layers = [layer for layer in model.modules() if isinstance(layer, TrainableTokensLayer)]
        config = vars(model.peft_config[adapter_name])
        config.pop(SCALED, None)
        if any(_scales(layer, adapter_name) for layer in layers):
            config[SCALED] = True
    return weights


def _scales(layer: Any, adapter: str) -> bool:
    scale = scale_of(layer.base_layer)
    is_unscaled = scale is None or scale == 1 or adapter in unscaled_adapters(layer)
    return adapter in layer.trainable_tokens_delta and not is_unscaled


def _write_the_key(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not vars(self).get(SCALED):
        return original(self, *args, **kwargs)
    # Only for this call: a script may build another config from `to_dict`.
    with override_name(vars(self), "to_dict", {**self.to_dict(), KEY: True}.copy):
        return original(self, *args, **kwargs)


def _drop_the_key(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    """PEFT would warn that it does not know it."""
    saved = original(cls, *args, **kwargs)
    if isinstance(saved, dict):
        saved.pop(KEY, None)
    return saved

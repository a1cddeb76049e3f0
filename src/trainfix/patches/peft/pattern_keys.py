from __future__ import annotations

import copy
import re
from contextvars import ContextVar
from typing import Any, NamedTuple

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.core.footing import UPDATES
from trainfix.patches.peft import _spelled_out

CREATE = "peft.tuners.lora.model:LoraModel._create_and_replace"

patch = Patch(
    "peft-pattern-keys",
    summary="A layer that matches different keys of `rank_pattern` and `alpha_pattern` gets the "
    "default alpha",
    symptoms=[SILENT],
    cause="The layer's key in `rank_pattern` is looked up in `alpha_pattern` too.",
    fix="Gives a new adapter the alpha of its own key, and names each layer in full in the config "
    "that is saved. A saved adapter keeps the alpha that it was trained with.",
    affects=releases("peft", since="0.6", fixed="0.14"),
    links=["https://github.com/huggingface/peft/pull/2195"],
    footing=UPDATES,
    unpatched="some layers got `lora_alpha`, and not their value in `alpha_pattern`.",
    limits="Only LoRA is corrected. Bare weights, as for `set_peft_model_state_dict`, do not show "
    "their alpha: they get the script's, with a warning.",
    fingerprint=Fingerprint(CREATE, digests=[]),
)
_spelled_out.follow(patch)


class _Layer(NamedTuple):
    rank: int
    alpha: float
    misread_alpha: float


_layers: ContextVar[dict[str, _Layer] | None] = ContextVar("layers", default=None)


@patch.wrap(_spelled_out.INJECT)
def spell_out(
    original: Original, self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    layers: dict[str, _Layer] = {}
    token = _layers.set(layers if _spelled_out.is_new(self.peft_config[adapter_name]) else None)
    try:
        result = original(self, model, adapter_name, *args, **kwargs)
    finally:
        _layers.reset(token)
    if any(layer.alpha != layer.misread_alpha for layer in layers.values()):
        _Adapter(self.peft_config, adapter_name, layers).follow(model)
    return result


@patch.wrap(CREATE)
def use_its_own_key(
    original: Original, self: Any, lora_config: Any, *args: Any, **kwargs: Any
) -> Any:
    layers, name = _layers.get(), kwargs.get("current_key")
    if layers is not None and name and lora_config.rank_pattern and lora_config.alpha_pattern:
        layer = layers[name] = _read(lora_config, name)
        if layer.alpha != layer.misread_alpha and patch.is_on():
            lora_config = copy.copy(lora_config)
            lora_config.rank_pattern, lora_config.alpha_pattern = {}, {}
            lora_config.r, lora_config.lora_alpha = layer.rank, layer.alpha
    return original(self, lora_config, *args, **kwargs)


def _read(config: Any, name: str) -> _Layer:
    def key_among(*keys: str) -> str:
        return next((key for key in keys if re.match(rf".*\.{key}$", name)), name)

    ranks, alphas = config.rank_pattern, config.alpha_pattern
    shared = key_among(*ranks, *alphas)
    alpha, misread = (alphas.get(key, config.lora_alpha) for key in (key_among(*alphas), shared))
    return _Layer(ranks.get(shared, config.r), alpha, misread)


class _Adapter(_spelled_out.Adapter):
    def __init__(self, configs: dict[str, Any], name: str, layers: dict[str, _Layer]) -> None:
        def key_of(layer: str) -> str:
            is_a_suffix = any(other.endswith(f".{layer}") for other in layers)
            return f"(?!)|^{layer}" if is_a_suffix else layer  # PEFT puts any prefix before a key

        # One key for each layer, since the saved config does not keep the keys' order.
        config = configs[name]
        keyed = {key_of(path): layer for path, layer in layers.items()}
        ranks = {key: one.rank for key, one in keyed.items() if one.rank != config.r}
        alphas = {key: one.alpha for key, one in keyed.items() if one.alpha != config.lora_alpha}
        super().__init__(patch, configs, name, {"rank_pattern": ranks, "alpha_pattern": alphas})
        self._layers, self._has_warned = layers, False

    def rebuild(self, model: Any, is_on: bool, is_unused: bool) -> bool:
        if self.config.init_lora_weights not in (True, False, "gaussian"):
            return False  # the others have changed the base weights by the scale
        for path, layer in model.named_modules():
            if path in self._layers and self.name in getattr(layer, "scaling", ()):
                alpha = self._layers[path].alpha if is_on else self._layers[path].misread_alpha
                divisor = layer.r[self.name]
                if getattr(self.config, "use_rslora", False):
                    divisor **= 0.5
                layer.lora_alpha[self.name], layer.scaling[self.name] = alpha, alpha / divisor
        return True

    def check(self, keys: list[str], has_a_note: bool) -> None:
        if self.is_on and not has_a_note and not self._has_warned:
            self._has_warned = True
            warn(
                f"{patch.id} gives the weights that were loaded into {self.name!r} the alphas of "
                "`alpha_pattern`. If they were trained without that patch, load them with their "
                "saved config, or turn it off."
            )

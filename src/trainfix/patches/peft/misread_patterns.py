from __future__ import annotations

import copy
import re
import weakref
from contextvars import ContextVar
from typing import Any, NamedTuple

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name

TUNERS = "peft.tuners.tuners_utils"
MATCH = f"{TUNERS}:check_target_module_exists"
SHARES_A_KEY = releases("peft", fixed=Edge("0.14", "peft.utils.other:get_pattern_key"))

patch = Patch(
    "peft-misread-patterns",
    summary="`layers_to_transform` picks experts in the place of layers, or `alpha_pattern` is "
    "passed over",
    symptoms=[SILENT],
    cause="With no `layers_pattern`, a module's layer is taken to be the last number in its name. "
    "Before 0.14, a layer's key in `rank_pattern` is also looked up in `alpha_pattern`.",
    fix="Builds a new adapter as later releases do, and names its modules in full in the config "
    "that is saved. An adapter that is read with its saved config keeps its meaning.",
    affects=releases("peft", since="0.6", fixed="0.20"),
    meets=rare("some layers of experts, or two patterns"),
    links=[f"https://github.com/huggingface/peft/pull/{number}" for number in (2195, 3318)],
    default=False,
    watches=True,
    unpatched="the adapter had other modules, or another alpha, than its config says.",
    limits="It is opt-in because nothing shows whether a new adapter will be given weights that "
    "were trained under PEFT's reading. Without it, give `layers_pattern`, and spell a layer's "
    "key alike in both patterns. Only LoRA's alpha is corrected.",
    fingerprint=Fingerprint(MATCH, digests=["2f892f5dea8f", "a40dfad77c03", "d80150cfb3ed"]),
)


class _Reading(NamedTuple):
    """Of a new adapter's config, as it is meant."""

    targets: set[str]
    sizes: dict[str, tuple[int, float]]  # each layer's rank and alpha
    misread: set[str]  # the fields


_reading: ContextVar[_Reading | None] = ContextVar("reading", default=None)
_saved: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # configs, by id


@patch.wrap("peft.config:PeftConfigMixin.from_pretrained")
def note_a_saved_config(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    config = original(cls, *args, **kwargs)
    _saved[id(config)] = config
    return config


@patch.wrap(f"{TUNERS}:BaseTuner.inject_adapter")
def spell_out(
    original: Original, self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    config, reading = self.peft_config[adapter_name], _Reading(set(), {}, set())
    token = _reading.set(None if config.inference_mode or id(config) in _saved else reading)
    try:
        result = original(self, model, adapter_name, *args, **kwargs)
    finally:
        _reading.reset(token)
    if reading.misread and patch.corrects():
        config = self.peft_config[adapter_name] = copy.copy(config)  # the script may reuse its own
        if "layers_to_transform" in reading.misread:
            config.target_modules, config.layers_to_transform = reading.targets, None
        if "alpha_pattern" in reading.misread:
            config.rank_pattern = {name: rank for name, (rank, _) in reading.sizes.items()}
            config.alpha_pattern = {name: alpha for name, (_, alpha) in reading.sizes.items()}
    return result


@patch.wrap(MATCH)
def take_the_first_number(original: Original, config: Any, key: str) -> Any:
    found, reading = original(config, key), _reading.get()
    layers = getattr(config, "layers_to_transform", None)
    if reading is None or layers in (None, []) or getattr(config, "layers_pattern", None):
        return found
    right, numbers = found, [int(part) for part in key.split(".")[1:-1] if part.isdecimal()]
    if len(numbers) > 1 and key not in config.target_modules:
        with override_name(vars(config), "layers_to_transform", None):
            is_among = numbers[0] in ([layers] if isinstance(layers, int) else layers)
            right = is_among and original(config, key)
    if right:
        reading.targets.add(key)
    if bool(right) != bool(found):
        reading.misread.add("layers_to_transform")
    return right if patch.is_on() else found


@patch.wrap("peft.tuners.lora.model:LoraModel._create_and_replace", when=SHARES_A_KEY)
def use_its_own_key(
    original: Original, self: Any, lora_config: Any, *args: Any, **kwargs: Any
) -> Any:
    reading, name = _reading.get(), kwargs.get("current_key")
    ranks, alphas = lora_config.rank_pattern, lora_config.alpha_pattern
    if reading is None or not (name and ranks and alphas):
        return original(self, lora_config, *args, **kwargs)
    shared, own = _key_of(name, *ranks, *alphas), _key_of(name, *alphas)
    alpha, given = (alphas.get(key, lora_config.lora_alpha) for key in (own, shared))
    reading.sizes[name] = ranks.get(shared, lora_config.r), alpha
    if alpha != given:
        reading.misread.add("alpha_pattern")
        if patch.is_on():
            lora_config = copy.copy(lora_config)
            lora_config.rank_pattern, lora_config.alpha_pattern = {}, {}
            lora_config.r, lora_config.lora_alpha = reading.sizes[name]
    return original(self, lora_config, *args, **kwargs)


def _key_of(name: str, *keys: str) -> str:
    return next((key for key in keys if re.match(rf".*\.{key}$", name)), name)

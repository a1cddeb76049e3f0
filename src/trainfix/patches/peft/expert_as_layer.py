from __future__ import annotations

import copy
from contextvars import ContextVar
from typing import Any, Dict, Set

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import LAYOUT
from trainfix.patches._lending import lent
from trainfix.patches.peft import _spelled_out

MATCH = "peft.tuners.tuners_utils:check_target_module_exists"

patch = Patch(
    "peft-expert-as-layer",
    summary="In a mixture of experts, `layers_to_transform` takes an expert's number for the "
    "layer's",
    symptoms=[SILENT],
    cause="With no `layers_pattern`, it takes the last number in a module's name.",
    fix="Takes the first for a new adapter, as later releases do, and names the modules in full in "
    "the config that is saved. A saved adapter keeps its modules.",
    affects=releases("peft", since="0.8", fixed="0.20"),
    links=["https://github.com/huggingface/peft/pull/3318"],
    footing=LAYOUT,
    unpatched="`layers_to_transform` chose those experts of every layer, not those layers.",
    limits="Weights for the other choice of modules are refused, unless they are loaded with their "
    "saved config, or by a Trainer that resumes and has no optimizer yet.",
    fingerprint=Fingerprint(MATCH, digests=[]),
)
_spelled_out.follow(patch)

_Targets = Dict[bool, Set[str]]  # the modules' names, with the patch and without
_targets: ContextVar[_Targets | None] = ContextVar("targets", default=None)


@patch.wrap(_spelled_out.INJECT)
def spell_out(
    original: Original, self: Any, model: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    config = self.peft_config[adapter_name]
    layers = getattr(config, "layers_to_transform", None)
    goes_by_number = layers not in (None, []) and not getattr(config, "layers_pattern", None)
    targets: _Targets = {True: set(), False: set()}
    token = _targets.set(targets if goes_by_number and _spelled_out.is_new(config) else None)
    try:
        result = original(self, model, adapter_name, *args, **kwargs)
    finally:
        _targets.reset(token)
    if targets[True] != targets[False]:
        _Adapter(self.peft_config, adapter_name, targets).follow(model)
    return result


@patch.wrap(MATCH)
def take_the_first_number(original: Original, config: Any, key: str) -> Any:
    found, targets = original(config, key), _targets.get()
    if targets is None:
        return found
    right, parts = found, key.split(".")
    numbers = [at for at in range(1, len(parts) - 1) if parts[at].isdecimal()]
    if len(numbers) > 1 and not isinstance(config.target_modules, str):
        layers = config.layers_to_transform
        if int(parts[numbers[0]]) in ([layers] if isinstance(layers, int) else layers):
            with lent(vars(config), "layers_to_transform", None):
                right = original(config, key)
        elif found and key not in config.target_modules:
            right = False
    for is_on, is_target in ((True, right), (False, found)):
        if is_target:
            targets[is_on].add(key)
    return right if patch.is_on() else found


class _Adapter(_spelled_out.Adapter):
    def __init__(self, configs: dict[str, Any], name: str, targets: _Targets) -> None:
        spelled = {"target_modules": targets[True], "layers_to_transform": None}
        super().__init__(patch, configs, name, spelled)
        self._targets = targets

    def check(self, keys: list[str], has_a_note: bool) -> None:
        others = self._targets[not self.is_on] - self._targets[self.is_on]
        if any(f".{other}." in f".{key}" for key in keys for other in others):
            raise self.refusal()

    def rebuild(self, model: Any, is_on: bool, is_unused: bool) -> bool:
        import peft

        if not is_unused or len(self.configs) > 1:
            return False
        had, due = self._targets[not is_on], self._targets[is_on]
        if getattr(self.config, "init_lora_weights", True) not in (True, False, "gaussian"):
            return False  # the others have changed the base weights
        before = {weight: weight.requires_grad for weight in model.parameters()}
        layers = dict(model.named_modules())
        named = layers[min(had)].named_parameters()
        dtype = next(weight.dtype for name, weight in named if self.name in name.split("."))
        for path in had - due:
            parent, _, child = path.rpartition(".")
            setattr(layers[parent], child, layers[path].get_base_layer())
        if due - had:
            missing = copy.copy(self.config)
            vars(missing).update(
                target_modules=due - had, layers_to_transform=None, modules_to_save=None
            )
            with lent(self.configs, self.name, missing):
                peft.inject_adapter_in_model(missing, model, self.name)
        for weight in model.parameters():
            if weight in before:
                weight.requires_grad_(before[weight])
            else:
                weight.data = weight.data.to(dtype)
        return True

"""Correct a new adapter whose config PEFT misreads, and leave a saved one its meaning.

The new adapter gets a copy of the config, spelled out so that PEFT alone reads it as it was meant.
If weights that were trained under the other reading are loaded into it, it changes to that one.
"""

from __future__ import annotations

import contextlib
import copy
import json
import weakref
from contextvars import ContextVar
from pathlib import Path
from typing import Any, Iterator, Mapping

from trainfix.core.declaration import Original, Patch
from trainfix.core.errors import TrainfixError
from trainfix.core.settings import variable
from trainfix.patches._footing import accelerate, owner, trainer

INJECT = "peft.tuners.tuners_utils:BaseTuner.inject_adapter"

_read: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()  # configs, by id
_is_deriving: ContextVar[bool] = ContextVar("is_deriving", default=False)
_has_a_note: ContextVar[bool] = ContextVar("has_a_note", default=False)
_adapters: weakref.WeakKeyDictionary[Any, list[Adapter]] = weakref.WeakKeyDictionary()  # by model


class Adapter:
    """One that the two readings of its config would build differently."""

    def __init__(
        self, patch: Patch, configs: dict[str, Any], name: str, spelled: dict[str, Any]
    ) -> None:
        self.patch, self.configs, self.name, self.is_on = patch, configs, name, patch.corrects()
        as_given = {field: getattr(self.config, field) for field in spelled}
        self.fields = {True: spelled, False: as_given}
        if self.is_on:
            self._write()

    @property
    def config(self) -> Any:
        return self.configs[self.name]

    def follow(self, model: Any) -> None:
        _adapters.setdefault(model, []).append(self)

    def is_described_by(self, config: Mapping[str, Any], is_on: bool) -> bool:
        fields = self.fields[is_on]
        return all(_plain(config.get(field)) == _plain(fields[field]) for field in fields)

    def rebuild(self, model: Any, is_on: bool, is_unused: bool) -> bool:
        """Change the layers, if that can be done. is_unused: no optimizer or wrapper has them."""
        raise NotImplementedError

    def check(self, keys: list[str], has_a_note: bool) -> None:
        """Weights of this adapter are being loaded, with no config, but maybe a footing's note."""
        raise NotImplementedError

    def switch(self, model: Any, is_on: bool, is_unused: bool = False) -> None:
        if is_on != self.is_on:
            if not self.rebuild(model, is_on, is_unused):
                raise self.refusal()
            self.is_on = is_on
            self._write()
            owner.settle(self.patch, self, is_on, like=None)
            self.patch.corrects(self)

    def refusal(self) -> TrainfixError:
        return TrainfixError(
            f"these weights of the adapter {self.name!r} were trained "
            f"{'without' if self.is_on else 'with'} {self.patch.id}, which reads its config "
            f"otherwise. Load it with its saved config, or set {variable(self.patch.id)}="
            f"{int(not self.is_on)}."
        )

    def _write(self) -> None:
        self.configs[self.name] = copy.copy(self.config)  # the script may use its own again
        vars(self.config).update(copy.deepcopy(self.fields[self.is_on]))


def is_new(config: Any) -> bool:
    """PEFT saves every config with `inference_mode`."""
    return not (config.inference_mode or id(config) in _read or _is_deriving.get())


def follow(patch: Patch) -> None:
    trainer.keep(patch)
    accelerate.keep(patch)
    patch.wrap("peft.config:PeftConfigMixin.from_pretrained")(_noting_what_is_read)
    patch.wrap("peft.tuners.lora.model:LoraModel.add_weighted_adapter")(_deriving)
    patch.wrap("peft.peft_model:PeftModel.load_adapter")(_as_its_config_says)
    patch.wrap("torch.nn.modules.module:Module.load_state_dict")(_checking_the_weights)
    # Under DeepSpeed and FSDP only the second is early enough.
    for method in ("_load_from_checkpoint", "_inner_training_loop"):
        patch.wrap(f"transformers.trainer:Trainer.{method}", optional=True)(_as_trainer_noted)
    patch.wrap(f"{accelerate.HOME}:Accelerator.load_state", optional=True)(_as_accelerate_noted)


def _noting_what_is_read(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    config = original(cls, *args, **kwargs)
    _read[id(config)] = config
    return config


def _deriving(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with _raised(_is_deriving):
        return original(self, *args, **kwargs)


def _as_its_config_says(
    original: Original, self: Any, model_id: Any, adapter_name: str, *args: Any, **kwargs: Any
) -> Any:
    path = Path(str(model_id), kwargs.get("subfolder") or "", "adapter_config.json")
    for model, adapter in _adapters_in(self):
        if adapter.name == adapter_name and path.is_file():
            saved = json.loads(path.read_bytes())
            for is_on in (True, False):
                if adapter.is_described_by(saved, is_on):
                    adapter.switch(model, is_on)
                    _adapters[model].remove(adapter)
    return original(self, model_id, adapter_name, *args, **kwargs)


def _as_trainer_noted(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    for model, adapter in _adapters_in(self.model):
        is_unused = self.optimizer is None and self.model_wrapped is self.model
        adapter.switch(model, adapter.patch.is_on(), is_unused)
    with _raised(_has_a_note):
        return original(self, *args, **kwargs)


def _as_accelerate_noted(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with _raised(_has_a_note):
        result = original(self, *args, **kwargs)
    for prepared in self._models:
        for model, adapter in _adapters_in(prepared):
            adapter.switch(model, adapter.patch.is_on(self))
    return result


def _checking_the_weights(
    original: Original, self: Any, state_dict: Any, *args: Any, **kwargs: Any
) -> Any:
    for _, adapter in _adapters_in(self):
        keys = [key for key in state_dict if adapter.name in key.split(".")]
        if keys:
            adapter.check(keys, _has_a_note.get())
    return original(self, state_dict, *args, **kwargs)


def _adapters_in(outer: Any) -> list[tuple[Any, Adapter]]:
    """Each with the model that it was injected into, unless it has been deleted or replaced."""
    return [
        (model, adapter)
        for model in (outer.modules() if _adapters else ())
        for adapter in _adapters.get(model, ())
        if adapter.name in adapter.configs
        and adapter.is_described_by(vars(adapter.config), adapter.is_on)
    ]


@contextlib.contextmanager
def _raised(flag: ContextVar[bool]) -> Iterator[None]:
    token = flag.set(True)
    try:
        yield
    finally:
        flag.reset(token)


def _plain(value: Any) -> Any:
    return sorted(value) if isinstance(value, (set, list, tuple)) else value

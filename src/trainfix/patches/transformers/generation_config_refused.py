from __future__ import annotations

import contextvars
import copy
import json
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.errors import describe, warn
from trainfix.patches._saving.call import SAVE_MODEL
from trainfix.patches._saving.context import set_for_now
from trainfix.patches.transformers._library import NEWEST

SAVE = "transformers.generation.configuration_utils:GenerationConfig.save_pretrained"
SET_ASIDE = "generation_config.invalid.json"

patch = Patch(
    "transformers-generation-config-refused",
    summary="No weight is saved if the generation settings disagree, as a temperature without "
    "`do_sample` does",
    symptoms=[CRASH],
    cause="A model loads and trains with such settings. Its `save_pretrained` refuses them, before "
    "it writes the weights.",
    fix="Saves them as they are, with a warning. Settings that `from_pretrained` would refuse go "
    f"to `{SET_ASIDE}`, so that the model loads.",
    affects=releases("transformers", since="4.37", open_through=NEWEST),
    meets=common("a model such as Vicuna or Llama 2"),
    default_since="0.7.0",
    errors=["The generation config instance is invalid", "GenerationConfig is invalid"],
    limits="A generation config that is saved by itself stays refused.",
    fingerprint=Fingerprint(SAVE, digests=["230db6d5a999", "9abc30f9550c", "b5d5a1c64eee"]),
)
_saves_a_model = contextvars.ContextVar("saves_a_model", default=False)
_warned: set[str] = set()


@patch.wrap(SAVE_MODEL, optional=True)
def note_the_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with set_for_now(_saves_a_model, True):
        return original(self, *args, **kwargs)


@patch.wrap(SAVE, optional=True)
def save_as_it_is(
    original: Original, self: Any, save_directory: Any, *args: Any, **kwargs: Any
) -> Any:
    try:
        return original(self, save_directory, *args, **kwargs)
    except ValueError as error:
        if not _saves_a_model.get() or args or kwargs:
            raise
        refusal = describe(error)
    unchecked = copy.copy(self)
    # On a subclass: an attribute of the instance would be written to the file.
    unchecked.__class__ = type(type(self).__name__, (type(self),), {"validate": _accept})
    name = None if _can_be_loaded(self) else SET_ASIDE
    result = original(unchecked, save_directory, name)
    patch.trigger()
    if refusal not in _warned:
        _warned.add(refusal)
        how = f"to {name}, which no load reads" if name else "as they are"
        warn(f"{patch.id}: the generation settings were saved {how}. {refusal}")
    return result


def _accept(*_: Any, **__: Any) -> None:
    pass


def _can_be_loaded(config: Any) -> bool:
    saved = json.loads(config.to_json_string())
    saved.pop("compile_config", None)  # which is never written
    try:
        type(config).from_dict(saved)
    except ValueError:
        return False
    return True

from __future__ import annotations

import contextvars
from typing import Any

from trainfix.core.bug import RaisedElsewhere, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._saving.context import set_for_now
from trainfix.patches.transformers._library import NEWEST

MODULE = "transformers.configuration_utils"

patch = Patch(
    "transformers-config-model-type-lost",
    summary="A saved Florence-2 does not load again: a part of its configuration has lost its "
    "`model_type`",
    symptoms=[SILENT],
    cause="The class's `model_type` is saved in the place of the one that was loaded, even if the "
    "class has none.",
    fix="Saves the one that was loaded, if the class has none.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=occasional("saving Florence-2 with its own code"),
    default_since="0.7.0",
    errors=[RaisedElsewhere("only DaViT is supported for now")],
    unpatched="the configuration was saved with an empty `model_type`.",
    limits="To mend a saved `config.json`, set the `model_type` of `vision_config` to `davit`.",
    fingerprint=Fingerprint(
        f"{MODULE}:PretrainedConfig.to_dict",
        f"{MODULE}:PreTrainedConfig.to_dict",
        digests=["521e17249b58", "c6a2908aa558", "f0af6be5a049"],
    ),
)
_is_saving = contextvars.ContextVar("is_saving", default=False)


@patch.wrap(f"{MODULE}:PretrainedConfig.save_pretrained")
def note_the_save(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    with set_for_now(_is_saving, True):
        return original(self, *args, **kwargs)


@patch.wrap(f"{MODULE}:PretrainedConfig.to_dict")
def keep_the_type(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    values = original(self, *args, **kwargs)
    if values.get("model_type") == "" and vars(self).get("model_type") and _is_saving.get():
        values["model_type"] = self.model_type
        patch.trigger()
    return values

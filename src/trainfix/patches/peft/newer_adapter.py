from __future__ import annotations

import dataclasses
import re
from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

CONFIG = "peft.config:PeftConfigMixin"
# Always written with a value. The last two count only beside an option that is then on.
INERT = ("peft_version", "megatron_core", "qalora_group_size")

patch = Patch(
    "peft-newer-adapter",
    summary="An adapter that a newer PEFT saved does not load, though it uses no new option",
    symptoms=[CRASH],
    cause="Every key of `adapter_config.json` goes to the config's constructor, and each release "
    "writes all the options that it has.",
    fix="Leaves out the unknown options that are off. One that is on is still refused, by name.",
    affects=releases("peft", since="0.6", fixed="0.14"),
    meets=occasional("loading a newer PEFT's adapter"),
    default_since="0.4.0",
    traceback=Traceback(
        # The options that only a saved adapter's file is likely to give.
        through=r"peft/(utils/)?config\.py|'((eva|corda|arrow)_config|alora_invocation_tokens"
        r"|exclude_modules|layer_replication)'"
    ),
    errors=["Config.__init__() got an unexpected keyword argument"],
    links=["https://github.com/huggingface/peft/issues/2275"],
    limits="Adapters that an old release might read differently stay refused: those with an "
    "`alpha_pattern`, with an initialisation that changes the base weights, or from PEFT 0.18 on "
    "an embedding.",
    fingerprint=Fingerprint(
        f"{CONFIG}.from_pretrained",
        f"{CONFIG}.from_peft_type",
        digests=["7d4a79757b65", "b3ab98d4bc28"],
    ),
)


@patch.wrap(f"{CONFIG}.from_json_file")
def drop_options_that_are_off(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    from peft.mapping import PEFT_TYPE_TO_CONFIG_MAPPING

    saved = original(cls, *args, **kwargs)
    is_config = isinstance(saved, dict) and saved.get("peft_type") in PEFT_TYPE_TO_CONFIG_MAPPING
    if not is_config or _may_be_misread(saved):
        return saved
    fields = dataclasses.fields(PEFT_TYPE_TO_CONFIG_MAPPING[saved["peft_type"]])
    known = {field.name for field in fields}
    kept = {key: value for key, value in saved.items() if key in known or not _is_off(key, value)}
    if len(kept) < len(saved):
        patch.trigger()
    return kept


def _is_off(key: str, value: Any) -> bool:
    return key in INERT or value is False or value in (None, {}, [])  # a 0 may mean something


def _may_be_misread(saved: dict[str, Any]) -> bool:
    """Whether an option that both releases know has a value whose meaning has changed."""
    on_embedding = re.search("embed|shared", str(saved.get("target_modules")))
    return bool(
        saved.get("alpha_pattern")  # it is matched to layers by other rules
        or saved.get("init_lora_weights", True) not in (True, False, "gaussian")
        or ("peft_version" in saved and on_embedding)  # it follows the embedding's scale
    )

"""The keywords of `from_pretrained`, which hands those that it does not know to the model."""

from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.gate import Gate
from trainfix.patches._changes import ANY, Call, Keyword, Row
from trainfix.patches.transformers._rows.kinds import before, since
from trainfix.patches.transformers._rows.models import MODEL

LOAD, BUILD = f"{MODEL}.from_pretrained", f"{MODEL}._from_config"
FLASH = "flash_attention_2"
HUB_OPTIONS = ("cache_dir", "local_files_only", "revision", "subfolder", "token")


def option(name: str, when: Gate | None, of: Any = LOAD, **row: Any) -> Keyword:
    def refused(call: Call, value: object) -> bool:
        return not _is_the_models(call.owner, name) and not _is_the_configs(call, name)

    return Keyword(name, of=of, when=when, refused=refused, **row)


def _is_the_models(kind: Any, name: str) -> bool:
    parameters = inspect.signature(kind.__init__).parameters
    return name in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _is_the_configs(call: Call, name: str) -> bool:
    """A config that is read from a file takes each keyword that names one of its keys."""
    path = call.get("config") or call.get("pretrained_model_name_or_path")
    if hasattr(path, "to_dict") or path is None or call.owner.config_class is None:
        return False
    options = {key: call.kwargs[key] for key in HUB_OPTIONS if key in call.kwargs}
    try:
        return name in call.owner.config_class.get_config_dict(path, **options)[0]
    except OSError:  # an adapter's folder has none, and any other cause is met again
        return False


def attend_with(call: Call, implementation: str) -> None:
    has_flash = hasattr(call.owner, "_check_and_enable_flash_attn_2")
    if implementation != FLASH or not has_flash or call.function.__name__ != "from_pretrained":
        call.refuse()
    call.give("use_flash_attention_2", True)


def quantize(name: str) -> Keyword:
    def convert(call: Call, _: object) -> None:
        from transformers import BitsAndBytesConfig

        given = call.get("quantization_config")
        if given is None:
            keys = [key for key in call.kwargs if key.startswith(("bnb_4bit_", "llm_int8_"))]
            options = {key: call.kwargs.pop(key) for key in keys}
            call.set("quantization_config", BitsAndBytesConfig(**{name: True}, **options))
        elif not getattr(given, name, False):
            call.refuse()

    advice = f"Give only `quantization_config=BitsAndBytesConfig({name}=True)`."
    return option(name, since("5.0"), harmless=[False, None], convert=convert, advice=advice)


ROWS: list[Row] = [
    option("dtype", before("4.56"), of=[LOAD, BUILD], harmless=[None], to="torch_dtype"),
    option(
        "attn_implementation",
        before("4.36"),
        of=[LOAD, BUILD],
        harmless=[None, "eager", "sdpa"],
        convert=attend_with,
        advice="It needs transformers 4.36.",
    ),
    option(
        "use_flash_attention_2",
        since("4.53"),
        harmless=[False, None],
        convert=lambda call, _: call.give("attn_implementation", FLASH),
        advice=f'Write `attn_implementation="{FLASH}"`.',
    ),
    option("use_auth_token", since("5.0"), harmless=[None], to="token"),
    option("resume_download", since("5.0"), harmless=ANY),
    quantize("load_in_8bit"),
    quantize("load_in_4bit"),
]

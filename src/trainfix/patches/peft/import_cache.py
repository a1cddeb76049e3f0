from __future__ import annotations

import contextlib
import importlib
import sys
from types import ModuleType
from typing import Any, Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.peft._library import NEWEST

CACHES = ("Cache", "DynamicCache", "EncoderDecoderCache", "HybridCache")
LAYERS = "transformers.modeling_layers"

patch = Patch(
    "peft-import-cache",
    summary="`import peft` fails beside a transformers that is older or newer than it expects",
    symptoms=[CRASH],
    cause="PEFT imports cache classes that transformers gained by 4.43, and one that 5.0 dropped. "
    "0.18.0 also imports a module from 4.52. It sets no bounds, so pip installs any release.",
    fix="Lets the import pass. Only prompt learning and aLoRA use those classes.",
    affects=(
        releases("peft", since="0.14", open_through=NEWEST) & releases("transformers", fixed="4.43")
    )
    | (releases("peft", since="0.18", fixed="0.18.1") & releases("transformers", fixed="4.52"))
    | (releases("peft", since="0.16", fixed="0.18") & releases("transformers", since="5.0")),
    meets=common("any import of peft"),
    default_since="0.4.0",
    errors=[
        *(f"cannot import name '{name}' from 'transformers'" for name in CACHES),
        f"No module named '{LAYERS}'",
    ],
    links=[
        "https://github.com/huggingface/peft/issues/2292",
        "https://github.com/huggingface/transformers/issues/44351",
    ],
    needs=["peft-distributed-tensor"],
    limits="Prefix tuning or aLoRA that needs a missing class raises an error that says so. "
    "Whatever else transformers 5 asks of a newer PEFT, as in `load_adapter`, is still refused.",
    fingerprint=Fingerprint(
        "peft.peft_model:PeftModel.get_prompt",
        digests=["5b2114f12769", "5e479bbb1831", "6c0487d82b82", "c8395435621b", "fe3f4f167e29"],
    ),
)


def stand_in(name: str) -> type:
    """Nothing is an instance of it, and nothing can make one."""

    def refuse(*args: Any, **kwargs: Any) -> None:
        raise ImportError(
            f"Prefix tuning needs transformers.{name}, which this release lacks. "
            "Install a transformers from 4.43 to 4.57, or a PEFT of the same age as this one."
        )

    return type(name, (), {"__new__": refuse, "from_legacy_cache": staticmethod(refuse)})


@patch.around_import("peft.peft_model")
def supply_the_names() -> Iterator[None]:
    missing = [
        cache for cache in CACHES if not hasattr(importlib.import_module("transformers"), cache)
    ]
    # Asked for anew, because a lazy import can put another object in the package's place.
    namespace = vars(importlib.import_module("transformers"))
    with contextlib.ExitStack() as overrides:
        for name in missing:
            patch.trigger()
            overrides.enter_context(override_name(namespace, name, stand_in(name)))
        yield


class _Absent(type):
    def __instancecheck__(cls, instance: object) -> bool:  # only aLoRA asks
        raise ImportError("aLoRA needs transformers 4.52 or later.")


@patch.around_import("peft.tuners.lora.model")
def supply_the_module() -> Iterator[None]:
    from importlib.util import find_spec

    if LAYERS in sys.modules or find_spec(LAYERS) is not None:
        yield
        return
    module = ModuleType(LAYERS)
    vars(module)["GradientCheckpointingLayer"] = _Absent("GradientCheckpointingLayer", (), {})
    with override_name(sys.modules, LAYERS, module):
        yield
    if hasattr(sys.modules["peft.tuners.lora.model"], "GradientCheckpointingLayer"):
        patch.trigger()

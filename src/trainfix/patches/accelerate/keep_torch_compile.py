from __future__ import annotations

from typing import Any

from trainfix.core.bug import RaisedElsewhere, common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Call, Keyword, Table

UNWRAP = "accelerate.accelerator:Accelerator.unwrap_model"


def take_compile_off(call: Call, value: object) -> None:
    # Before too, since accelerate takes DDP out of a compiled model in place.
    call.set("model", _uncompiled(call.get("model")))
    call.afterwards.append(_uncompiled)


def _uncompiled(model: Any) -> Any:
    from accelerate.utils.other import is_compiled_module

    return model._orig_mod if is_compiled_module(model) else model


patch = Table(
    "accelerate-keep-torch-compile",
    summary="Trainer from transformers 4.52 cannot train or save beside accelerate before 1.3",
    cause="It passes `keep_torch_compile` to `unwrap_model`, yet allows releases that lack it.",
    fix="Accepts the argument, and takes off `torch.compile`'s wrapper if asked to.",
    affects=releases("accelerate", fixed="1.3") & releases("transformers", since="4.52"),
    meets=common("any Trainer"),
    default_since="0.4.0",
    errors=[
        RaisedElsewhere("unwrap_model() got an unexpected keyword argument 'keep_torch_compile'")
    ],
    fingerprint=Fingerprint(UNWRAP, digests=["ce4c402144a7"]),
    rows=[
        Keyword(
            "keep_torch_compile",
            of=UNWRAP,
            harmless=[True],
            convert=take_compile_off,
            advice="Install accelerate 1.3 or later.",
        )
    ],
)

from __future__ import annotations

from typing import Any

from trainfix.core.bug import RaisedElsewhere, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

UNWRAP = "accelerate.accelerator:Accelerator.unwrap_model"

patch = Patch(
    "accelerate-keep-torch-compile",
    summary="Trainer from transformers 4.52 cannot train or save beside accelerate before 1.3",
    symptoms=[CRASH],
    cause="It passes `keep_torch_compile` to `unwrap_model`, yet allows releases that lack it.",
    fix="Accepts the argument, and takes off `torch.compile`'s wrapper if asked to.",
    affects=releases("accelerate", fixed="1.3") & releases("transformers", since="4.52"),
    meets=common("any Trainer"),
    default_since="0.4.0",
    errors=[
        RaisedElsewhere("unwrap_model() got an unexpected keyword argument 'keep_torch_compile'")
    ],
    fingerprint=Fingerprint(UNWRAP, digests=["ce4c402144a7"]),
)


@patch.wrap(UNWRAP)
def unwrap_compiled(original: Original, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    if "keep_torch_compile" in kwargs:
        patch.trigger()
        if not kwargs.pop("keep_torch_compile"):
            # Before, since accelerate takes DDP out of a compiled model in place.
            return _uncompiled(original(self, _uncompiled(model), *args, **kwargs))
    return original(self, model, *args, **kwargs)


def _uncompiled(model: Any) -> Any:
    from accelerate.utils.other import is_compiled_module

    return model._orig_mod if is_compiled_module(model) else model

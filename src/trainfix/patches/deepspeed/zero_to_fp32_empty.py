from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

CONVERT = "deepspeed.utils.zero_to_fp32:to_torch_tensor"

patch = Patch(
    "deepspeed-zero-to-fp32-empty",
    summary="`zero_to_fp32` writes uninitialised memory in place of the weights",
    symptoms=[SILENT],
    cause="To size the shards it makes an empty tensor for each weight, and stores those in the "
    "very state dict that it then saves.",
    fix="Sizes the shards on a copy.",
    affects=releases("deepspeed", since="0.16.0", fixed="0.16.1"),
    meets=common("an export with zero_to_fp32"),
    default_since="0.4.0",
    unpatched="the exported weights were uninitialised memory.",
    limits="The copy of `zero_to_fp32.py` in a checkpoint's folder is a script of its own, and "
    "stays wrong. Call `convert_zero_checkpoint_to_fp32_state_dict` from "
    "`deepspeed.utils.zero_to_fp32` instead.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/6791"],
    fingerprint=Fingerprint(CONVERT, digests=["fb6e800973fe"]),
)


@patch.wrap(CONVERT)
def size_a_copy(original: Original, state_dict: Any, return_empty_tensor: bool = False) -> Any:
    if return_empty_tensor:
        patch.trigger()
        state_dict = state_dict.copy()
    return original(state_dict, return_empty_tensor)

from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST

EXPORT = "deepspeed.utils.zero_to_fp32"
FILE = "_trainfix_file"

patch = Patch(
    "deepspeed-zero1-export-frozen",
    summary="`zero_to_fp32` leaves the frozen weights out of a ZeRO-1 checkpoint's export",
    symptoms=[SILENT],
    cause="The export takes frozen weights from a list that only ZeRO-2 and ZeRO-3 write. "
    "`load_state_dict_from_zero_checkpoint` does not report the missing keys.",
    fix="Takes them from the model's own state in the checkpoint, which is read a second time.",
    affects=releases("deepspeed", since="0.9.1", open_through=NEWEST),
    unpatched="the export lacked the frozen weights.",
    limits="The copy of `zero_to_fp32.py` in a checkpoint's folder is a script of its own, and "
    "stays wrong. Call the functions of `deepspeed.utils.zero_to_fp32` instead.",
    fingerprint=Fingerprint(f"{EXPORT}:_zero2_merge_frozen_params", digests=[]),
)


@patch.wrap(f"{EXPORT}:parse_model_states")
def note_the_files(original: Original, files: Any) -> Any:
    states = original(files)
    for state, file in zip(states, files):
        setattr(state, FILE, file)
    return states


@patch.wrap(f"{EXPORT}:_zero2_merge_frozen_params")
def add_frozen_weights(original: Original, state_dict: Any, zero_model_states: Any) -> Any:
    result, state = original(state_dict, zero_model_states), zero_model_states[0]
    if state.frozen_param_shapes is None and hasattr(state, FILE):
        frozen = _left_out(state)
        if frozen:
            patch.trigger()
            state_dict.update(frozen)
    return result


def _left_out(state: Any) -> dict[str, Any]:
    import torch

    # The export has unpickled this very file already.
    has_option = "weights_only" in inspect.signature(torch.load).parameters
    whole = {"weights_only": False} if has_option else {}
    saved = torch.load(getattr(state, FILE), map_location="cpu", **whole)["module"]
    exported = {*state.buffers, *(name for group in state.param_shapes for name in group)}
    exported.update(alias for alias, _ in state.shared_params)
    return {name: one for name, one in saved.items() if name not in exported and torch.is_tensor(one)}

from __future__ import annotations

import sys
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.deepspeed._library import NEWEST

EXPORT = "deepspeed.utils.zero_to_fp32"
FROZEN = "_trainfix_frozen"

patch = Patch(
    "deepspeed-zero1-export-frozen",
    summary="`zero_to_fp32` leaves the frozen weights out of a ZeRO-1 checkpoint's export",
    symptoms=[SILENT],
    cause="The export takes frozen weights from a list that only ZeRO-2 and ZeRO-3 write. "
    "`load_state_dict_from_zero_checkpoint` does not report the missing keys.",
    fix="Takes them from the model's own state in the checkpoint.",
    affects=releases("deepspeed", since="0.10.0", open_through=NEWEST),
    unpatched="the export lacked the frozen weights.",
    limits="The copy of `zero_to_fp32.py` in a checkpoint's folder is a script of its own, and "
    "stays wrong. Call the functions of `deepspeed.utils.zero_to_fp32` instead. A model whose "
    "`state_dict` renames its weights is left alone.",
    fingerprint=Fingerprint(f"{EXPORT}:_zero2_merge_frozen_params", digests=["f44e0b7cfd80"]),
)


class _WatchedTorch:
    """torch as the export sees it. Each file is read once, and with the export's own options."""

    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.frozen: list[dict[str, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._torch, name)

    def load(self, *args: Any, **kwargs: Any) -> Any:
        saved = self._torch.load(*args, **kwargs)
        self.frozen.append({} if self.frozen else _left_out(saved))  # only the first is merged
        return saved


@patch.wrap(f"{EXPORT}:parse_model_states")
def keep_the_frozen_weights(original: Original, files: Any) -> Any:
    names = vars(sys.modules[EXPORT])
    watched = _WatchedTorch(names["torch"])
    with lent(names, "torch", watched):
        states = original(files)
    for state, frozen in zip(states, watched.frozen):
        setattr(state, FROZEN, frozen)
    return states


@patch.wrap(f"{EXPORT}:_zero2_merge_frozen_params")
def add_frozen_weights(original: Original, state_dict: Any, zero_model_states: Any) -> Any:
    frozen = getattr(zero_model_states[0], FROZEN, None)
    if frozen:
        patch.trigger()
        state_dict.update(frozen)
    return original(state_dict, zero_model_states)


def _left_out(saved: Any) -> dict[str, Any]:
    import torch

    if not isinstance(saved, dict) or saved.get("frozen_param_shapes") is not None:
        return {}
    tensors = {
        name: one
        for name, one in (saved.get("module") or {}).items()
        if torch.is_tensor(one) and not one.is_sparse and not name.endswith("_extra_state")
    }
    trained = {name for group in saved.get("param_shapes") or () for name in group}
    if not trained.issubset(tensors):
        return {}
    # By address: a second name of a trained weight would overwrite it with a rounded copy.
    exported = trained.union(saved.get("buffer_names", ())).intersection(tensors)
    addresses = {tensors[name].data_ptr() for name in exported}
    return {name: one for name, one in tensors.items() if one.data_ptr() not in addresses}

from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed import _export
from trainfix.patches.deepspeed._export import EXPORT
from trainfix.patches.deepspeed._library import NEWEST

FROZEN = "_trainfix_frozen"

patch = Patch(
    "deepspeed-zero1-export-frozen",
    summary="`zero_to_fp32` leaves the frozen weights out of a ZeRO-1 checkpoint's export",
    symptoms=[SILENT],
    cause="The export takes frozen weights from a list that only ZeRO-2 and ZeRO-3 write. "
    "`load_state_dict_from_zero_checkpoint` does not report the missing keys.",
    fix="Takes them from the model's own state in the checkpoint.",
    affects=releases(
        "deepspeed",
        since=Edge(
            "0.10.0", "deepspeed.utils.zero_to_fp32:parse_optim_states", text="zero_stage <= 2"
        ),
        open_through=NEWEST,
    ),
    meets=occasional("zero_to_fp32 of ZeRO-1, frozen weights", Trait.ZERO1),
    default_since="0.4.0",
    unpatched="the export lacked the frozen weights.",
    limits=f"{_export.THE_SCRIPT} A model whose `state_dict` renames its weights is left alone.",
    fingerprint=Fingerprint(f"{EXPORT}:_zero2_merge_frozen_params", digests=["f44e0b7cfd80"]),
)


@patch.wrap(f"{EXPORT}:parse_model_states")
def keep_the_frozen_weights(original: Original, files: Any) -> Any:
    with _export.picking(_left_out) as picked:
        states = original(files)
    for state, frozen in zip(states, picked):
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
    has_a_list = saved.get("frozen_param_shapes") is not None
    return {} if has_a_list else _export.left_out(saved, _export.trained_in(saved))

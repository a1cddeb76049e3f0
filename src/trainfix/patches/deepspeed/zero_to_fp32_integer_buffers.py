from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._export import ASSEMBLE, THE_SCRIPT, picking, tensors_in

patch = Patch(
    "deepspeed-zero-to-fp32-integer-buffers",
    summary="`zero_to_fp32` exports integer buffers as float32, which rounds values over 2**24",
    symptoms=[SILENT],
    cause="It converts every buffer, to undo half precision.",
    fix="Exports a buffer in its own type if float32 cannot hold its values. The others stay "
    "float32, which `load_state_dict` converts back exactly.",
    affects=releases("deepspeed", since="0.4.3", fixed="0.19.8", untested_since="0.4.2"),
    meets=rare("zero_to_fp32, large integers"),
    default_since="0.6.0",
    unpatched="the export rounded the large values of integer buffers.",
    limits=THE_SCRIPT,
    fingerprint=Fingerprint(
        "deepspeed.utils.zero_to_fp32:parse_model_states",
        "deepspeed.utils.zero_to_fp32:parse_model_state",
        digests=["50e6ec6631c8", "4495c77d43e9", "964aaf2d81a7"],
    ),
)


@patch.wrap(ASSEMBLE)
def keep_the_integers(original: Original, *args: Any, **kwargs: Any) -> Any:
    with picking(_too_large) as picked:
        exported = original(*args, **kwargs)
    if picked and picked[0]:
        patch.trigger()
        exported.update(picked[0])
    return exported


def _too_large(saved: Any) -> dict[str, Any]:
    import torch

    buffers = saved.get("buffer_names", ())
    return {
        name: tensor
        for name, tensor in tensors_in(saved).items()
        if name in buffers and tensor.dtype in (torch.int32, torch.int64)
        if not tensor.float().to(tensor.dtype).equal(tensor)
    }

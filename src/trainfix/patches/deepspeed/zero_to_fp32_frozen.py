from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches.deepspeed import _export
from trainfix.patches.deepspeed._export import ASSEMBLE

patch = Patch(
    "deepspeed-zero-to-fp32-frozen",
    summary="`zero_to_fp32` leaves out the weights that are not in the optimizer, as frozen ones",
    symptoms=[SILENT],
    cause="It reads only the optimizer's master weights and the buffers. "
    "`load_state_dict_from_zero_checkpoint` does not report the missing keys.",
    fix="Takes them from the model's own state in the checkpoint.",
    affects=releases("deepspeed", since="0.4.3", fixed="0.9.1", untested_since="0.3.14"),
    meets=occasional("zero_to_fp32 with frozen weights"),
    default_since="0.6.0",
    unpatched="the export lacked the frozen weights.",
    limits="A ZeRO-3 checkpoint does not hold them, so there a warning names them: load them from "
    f"their source. {_export.THE_SCRIPT}",
    fingerprint=Fingerprint(ASSEMBLE, digests=["204ce2b347fa", "4c86415f6622", "846f3169948c"]),
)


@patch.wrap(ASSEMBLE)
def add_frozen_weights(original: Original, *args: Any, **kwargs: Any) -> Any:
    with _export.picking(dict) as picked:
        exported = original(*args, **kwargs)
    for saved in picked:
        trained = _export.trained_in(saved) or set(exported)  # older ones keep it elsewhere
        frozen = _export.left_out(saved, trained)
        if frozen and any(saved["module"][name].shape != exported[name].shape for name in trained):
            patch.trigger(changed_result=False)
            warn(
                f"the export lacks {len(frozen)} weights that ZeRO-3 did not save, such as "
                f"{min(frozen)}, because they were not trained. Load them from their source."
            )
            for name in frozen:  # 0.9.0 takes them for tied to the first weight
                exported.pop(name, None)
        elif frozen:
            patch.trigger()
            exported.update(frozen)
    return exported

from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._export import ASSEMBLE, THE_SCRIPT, picking, place_of, tensors_in

patch = Patch(
    "deepspeed-zero-to-fp32-tied",
    summary="`zero_to_fp32` leaves out the second name of a tied weight",
    symptoms=[SILENT],
    cause="It exports each weight of the optimizer under one name. From 0.9.0 it looks for the "
    "others: by address, which is the same for all of ZeRO-3's weights, and from 0.9.2 in a list "
    "that only ZeRO-3 fills.",
    fix="Exports it under every name that shares its storage in the model's own state.",
    affects=releases("deepspeed", since="0.4.3", fixed="0.10.1", untested_since="0.3.14"),
    meets=occasional("zero_to_fp32 with tied weights"),
    default_since="0.6.0",
    unpatched="the export lacked the second name of a tied weight, or gave it another weight.",
    limits=THE_SCRIPT,
    fingerprint=Fingerprint(
        "deepspeed.runtime.engine:DeepSpeedEngine._get_shared_params",
        ASSEMBLE,
        digests=["36fbad443339", "abe66019679d", "5c02ea6ae980", "1e4c5807941b"],
    ),
)


@patch.wrap(ASSEMBLE)
def export_every_name(original: Original, *args: Any, **kwargs: Any) -> Any:
    with picking(_names_by_weight) as picked:
        exported = original(*args, **kwargs)
    for first, *others in picked[0] if picked else ():
        for name in others if first in exported else ():
            if name not in exported or not _is_same(exported[name], exported[first]):
                patch.trigger()
                exported[name] = exported[first]
    return exported


def _names_by_weight(saved: Any) -> list[list[str]]:
    names: dict[object, list[str]] = {}
    buffers = saved.get("buffer_names", ())
    for name, tensor in tensors_in(saved).items():
        if name not in buffers:
            names.setdefault(place_of(tensor), []).append(name)
    return list(names.values())


def _is_same(first: Any, other: Any) -> bool:
    return first is other or place_of(first) == place_of(other)

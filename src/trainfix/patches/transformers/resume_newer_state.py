from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn

STATE = "transformers.trainer_callback:TrainerState"

patch = Patch(
    "transformers-resume-newer-state",
    summary="Trainer cannot resume from a checkpoint of a later release",
    symptoms=[CRASH],
    cause="It passes every entry of `trainer_state.json` to `TrainerState`, which has since gained "
    "fields such as `stateful_callbacks` and `best_global_step`.",
    fix="Leaves out the entries that this release has no use for, and names them in a warning.",
    affects=releases("transformers", since="4.31", fixed="4.50", untested_since="0"),
    meets=occasional("a resume on an older image"),
    default_since="0.7.0",
    errors=["TrainerState.__init__() got an unexpected keyword argument"],
    limits="Before 4.41 callbacks start afresh, so early stopping has all its patience again.",
    fingerprint=Fingerprint(STATE, digests=["078b26513d4a", "84e420b796c5", "de1c159a6055"]),
)


@patch.wrap(f"{STATE}.load_from_json")
def leave_out_later_fields(original: Original, cls: Any, json_path: Any) -> Any:
    try:
        return original(cls, json_path)
    except TypeError:
        saved = json.loads(Path(json_path).read_bytes())
        known = {field.name for field in dataclasses.fields(cls)}
        if not isinstance(saved, dict) or "global_step" not in saved or saved.keys() <= known:
            raise
    patch.trigger()
    warn(f"{patch.id}: this release ignores {', '.join(sorted(saved.keys() - known))}.")
    return cls(**{name: saved[name] for name in saved.keys() & known})

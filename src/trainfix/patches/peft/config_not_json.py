from __future__ import annotations

from trainfix.core.bug import Traceback, rare
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._saving import json_values
from trainfix.patches.peft._library import NEWEST

SAVE = "peft.config:PeftConfigMixin.save_pretrained"

patch = Patch(
    "peft-config-not-json",
    summary="An adapter's configuration cannot be saved if it holds a set, a path or Hydra's list",
    symptoms=[CRASH],
    cause="PEFT trains with such values, and then writes them with a bare `json.dumps`.",
    fix="Writes them as lists, numbers and text. Any other object stays refused.",
    affects=releases("peft", since="0.5", open_through=NEWEST, untested_since="0"),
    meets=rare("a configuration from Hydra or NumPy"),
    default_since="0.7.0",
    errors=[
        f"Object of type {kind} {json_values.REFUSAL}"
        for kind in ("set", "ListConfig", "DictConfig", "PosixPath", "int64", "float32", "dtype")
    ],
    traceback=Traceback(through=r"peft/config\.py"),
    fingerprint=Fingerprint(SAVE, digests=["7b1de524bfce", "81da1cea573b", "edf9dc8fee18"]),
)

json_values.allow(patch, SAVE)

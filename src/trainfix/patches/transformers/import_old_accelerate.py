from __future__ import annotations

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Imported, Table
from trainfix.patches._changes.row import resolve

TRAINER = "transformers.trainer"

patch = Table(
    "transformers-import-old-accelerate",
    summary="Trainer cannot be imported beside accelerate before 0.29",
    cause="It imports `is_mlu_available`, yet allows an accelerate that lacks it.",
    fix="Gives Trainer transformers' own check for that device.",
    affects=releases("transformers", since="4.43", fixed="4.45")
    & releases("accelerate", fixed="0.29"),
    meets=common("any import of Trainer"),
    default_since="0.4.0",
    needs=["transformers-seedable-keyword"],
    errors=["cannot import name 'is_mlu_available' from 'accelerate.utils'"],
    fingerprint=Fingerprint(f"{TRAINER}:Trainer.training_step", digests=["d7e3bb7aada7"]),
    rows=[
        Imported(
            "accelerate.utils:is_mlu_available",
            by=TRAINER,
            make=lambda: resolve("transformers.utils:is_torch_mlu_available"),
            advice="Install accelerate 0.29 or later.",
        )
    ],
)

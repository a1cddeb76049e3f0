from __future__ import annotations

from typing import Iterator

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name

TRAINER = "transformers.trainer"

patch = Patch(
    "transformers-import-old-accelerate",
    summary="Trainer cannot be imported beside accelerate before 0.29",
    symptoms=[CRASH],
    cause="It imports `is_mlu_available`, yet allows an accelerate that lacks it.",
    fix="Gives Trainer transformers' own check for that device.",
    affects=releases("transformers", since="4.43", fixed="4.45")
    & releases("accelerate", fixed="0.29"),
    meets=common("any import of Trainer"),
    default_since="0.4.0",
    needs=["transformers-seedable-keyword"],
    errors=["cannot import name 'is_mlu_available' from 'accelerate.utils'"],
    fingerprint=Fingerprint(f"{TRAINER}:Trainer.training_step", digests=["d7e3bb7aada7"]),
)


@patch.around_import(TRAINER)
def supply_the_check() -> Iterator[None]:
    from accelerate import utils
    from transformers.utils import is_torch_mlu_available

    patch.trigger()
    with override_name(vars(utils), "is_mlu_available", is_torch_mlu_available):
        yield

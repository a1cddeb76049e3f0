from __future__ import annotations

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Call, Keyword, Table

OPTION = "use_seedable_sampler"


def leave_out_for_trainer(call: Call, value: object) -> None:
    if not call.has("gradient_accumulation_plugin"):  # which Trainer always gives
        call.refuse()


patch = Table(
    "transformers-seedable-keyword",
    summary="Trainer cannot be constructed with accelerate before 0.26",
    cause="Trainer passes `use_seedable_sampler` to every `Accelerator`, yet allows one that "
    "lacks it.",
    fix="Leaves the option out, so Trainer shuffles as 4.37 does with that accelerate.",
    affects=releases("transformers", since="4.38", fixed="4.45")
    & releases("accelerate", fixed="0.26"),
    meets=common("any Trainer"),
    default_since="0.4.0",
    errors=[f"got an unexpected keyword argument '{OPTION}'"],
    fingerprint=Fingerprint(
        "transformers.trainer:Trainer.create_accelerator_and_postprocess",
        digests=["58e6c6c971c9", "75b60d6bfa7d", "9f547cfb2502"],
    ),
    rows=[
        Keyword(
            OPTION,
            of="accelerate.accelerator:Accelerator.__init__",
            harmless=[False],
            convert=leave_out_for_trainer,
            advice="A seedable sampler needs accelerate 0.26.",
        )
    ],
)

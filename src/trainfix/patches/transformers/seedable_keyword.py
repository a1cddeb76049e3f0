from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

OPTION = "use_seedable_sampler"

patch = Patch(
    "transformers-seedable-keyword",
    summary="Trainer cannot be constructed with accelerate before 0.26",
    symptoms=[CRASH],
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
)


@patch.wrap("accelerate.accelerator:Accelerator.__init__")
def leave_the_option_out(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    if OPTION in kwargs and "gradient_accumulation_plugin" in kwargs:  # as Trainer calls it
        patch.trigger()
        del kwargs[OPTION]
    original(self, *args, **kwargs)

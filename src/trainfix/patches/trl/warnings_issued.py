from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases

patch = Patch(
    "trl-warnings-issued",
    summary="From transformers 5.1 on, DPOTrainer, GRPOTrainer and their kin cannot be built",
    symptoms=[CRASH],
    cause="They silence a warning through the model's `warnings_issued`, which is gone, as is the "
    "warning.",
    fix="Gives them an empty dictionary that nothing reads.",
    affects=releases("trl", since="0.23", fixed="0.27.2") & releases("transformers", since="5.1"),
    meets=common("DPO, GRPO and their kin"),
    default_since="0.4.0",
    needs=["trl-optional-packages"],
    errors=["has no attribute 'warnings_issued'"],
    fingerprint=Fingerprint(
        "trl.trainer.dpo_trainer:DPOTrainer.__init__",
        digests=["15b81c18fb63", "6ee1af7d5bf0", "8ca70108aafe"],
    ),
)


class _Unread:
    """Unlike a property, it gives way to a dictionary that the user sets."""

    def __get__(self, model: Any, kind: Any = None) -> dict[str, bool]:
        if model is not None:
            patch.trigger()
        return {}


patch.add("transformers.modeling_utils:PreTrainedModel.warnings_issued", _Unread())

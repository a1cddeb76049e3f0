from __future__ import annotations

from trainfix.core.bug import common
from trainfix.core.declaration import Fingerprint, releases
from trainfix.patches._changes import Attribute, Table

patch = Table(
    "trl-warnings-issued",
    summary="From transformers 5.1 on, DPOTrainer, GRPOTrainer and their kin cannot be built",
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
    rows=[
        Attribute(
            "transformers.modeling_utils:PreTrainedModel.warnings_issued",
            value=property(lambda model: {}),
            advice="Install TRL 0.27.2 or later.",
        )
    ],
)

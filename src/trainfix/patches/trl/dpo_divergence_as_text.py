from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name

LOSS = "trl.trainer.dpo_trainer:DPOTrainer.dpo_loss"

patch = Patch(
    "trl-dpo-divergence-as-text",
    summary="DPO uses the reverse KL divergence, whatever `f_divergence_type` says",
    symptoms=[SILENT],
    cause="The configuration makes it a string, which the loss compares with an enum's members.",
    fix="Gives the loss the string's member.",
    affects=releases("trl", since="0.28", fixed="0.29"),
    meets=rare("DPO with an f_divergence_type"),
    default_since="0.6.0",
    footing=UPDATES,
    unpatched="the loss used the reverse KL divergence, not the one that was asked for.",
    fingerprint=Fingerprint(
        LOSS, "trl.trainer.dpo_config:DPOConfig.__post_init__", digests=["f2fcd4e3140d"]
    ),
)
checkpoints.keep(patch)


@patch.wrap(LOSS)
def use_the_member(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    from trl.trainer.dpo_config import FDivergenceType

    kind = getattr(self, "f_divergence_type", None)
    if kind not in ("js_divergence", "alpha_divergence") or not patch.corrects():
        return original(self, *args, **kwargs)
    with override_name(vars(self), "f_divergence_type", FDivergenceType(kind)):
        return original(self, *args, **kwargs)

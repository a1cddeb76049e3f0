from __future__ import annotations

import enum
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name

LOSS = "trl.trainer.dpo_trainer:DPOTrainer.dpo_loss"

patch = Patch(
    "trl-dpo-f-divergence",
    summary="DPO ignores an `f_divergence_type` that is given as an `FDivergenceType`",
    symptoms=[SILENT],
    cause="The loss compares the member with strings, which it never equals.",
    fix="Gives the loss the member's string.",
    affects=releases("trl", since=Edge("0.9.6", LOSS, text="f_divergence_type"), fixed="0.24"),
    meets=rare("DPO with an f_divergence_type"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/4171"],
    unpatched="the loss used the reverse KL divergence, not the one that was asked for.",
    fingerprint=Fingerprint(LOSS, digests=["133e10361e05", "4827eeca272a", "6876098a4f35"]),
)


@patch.wrap(LOSS)
def use_the_string(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    kind = getattr(self, "f_divergence_type", None)
    if not isinstance(kind, enum.Enum) or kind.value == "reverse_kl":
        return original(self, *args, **kwargs)
    patch.trigger()
    with override_name(vars(self), "f_divergence_type", kind.value):
        return original(self, *args, **kwargs)

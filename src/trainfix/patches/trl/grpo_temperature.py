from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.trl._temperature import temperature_of, tempered

SCORE = "trl.trainer.grpo_trainer:GRPOTrainer._get_per_token_logps"

patch = Patch(
    "trl-grpo-temperature",
    summary="GRPO samples at its `temperature`, but takes the gradient of the policy at 1",
    symptoms=[SILENT],
    cause="The logits are not divided by the temperature, 0.9 by default, when they are scored.",
    fix="Divides them, for the policy and the reference alike.",
    affects=releases("trl", since="0.15", fixed="0.16"),
    meets=common("GRPO with a temperature other than 1"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/3029"],
    unpatched="completions were scored under another distribution than they were drawn from.",
    limits="A subclass with its own copy of `_get_per_token_logps` is left alone.",
    fingerprint=Fingerprint(SCORE, digests=["2a6bab0745c9"]),
)


@patch.wrap(SCORE)
def divide_the_logits(original: Original, self: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    temperature = temperature_of(self)
    if temperature == 1:
        return original(self, model, *args, **kwargs)

    def score(*inputs: Any, **options: Any) -> Any:
        return tempered(model(*inputs, **options), temperature)

    patch.trigger()
    return original(self, score, *args, **kwargs)

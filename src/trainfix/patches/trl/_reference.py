"""DPOTrainer's reference model, for a call that was written before 0.29."""

from __future__ import annotations

import copy

from trainfix.patches._changes import Call, Keyword
from trainfix.patches.trl._places import since

_LOADS_ANEW = since("0.29")


class OlderKeyword(Keyword):
    """Without a `ref_model`, DPOTrainer copied the model. It now loads one from the model's path,
    which lacks whatever the script has done to it."""

    def rewrite(self, call: Call) -> None:
        super().rewrite(call)
        is_dpo = call.function.__qualname__ == "DPOTrainer.__init__"
        if is_dpo and _LOADS_ANEW.covers_installed() and _needs_a_copy(call):
            call.set("ref_model", copy.deepcopy(call.get("model")).eval().requires_grad_(False))


def _needs_a_copy(call: Call) -> bool:
    model = call.get("model")
    if call.get("ref_model") is not None or isinstance(model, str):
        return False
    has_adapters = call.get("peft_config") is not None or hasattr(model, "peft_config")
    is_partitioned = any(hasattr(weight, "ds_id") for weight in model.parameters())
    precomputes = "precompute_ref_log_probs"
    is_precomputed = call.get(precomputes) or getattr(call.get("args"), precomputes, False)
    return not (has_adapters or is_partitioned or is_precomputed)

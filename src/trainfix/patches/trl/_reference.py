"""The reference model of DPO and KTO, for a call that was written before 0.29."""

from __future__ import annotations

import copy
from typing import Any

from trainfix.patches._changes import Call, Keyword
from trainfix.patches.trl._places import NEW_DPO, since

LOADS_ANEW = since(NEW_DPO)  # KTO followed later, and until then makes the same copy
_COPIED_IN = ("DPOTrainer.__init__", "KTOTrainer.__init__")
_IS_OLDER = "_trainfix_is_older"


class OlderKeyword(Keyword):
    """Without a `ref_model`, these trainers copied the model. They now load one from the model's
    path, which lacks whatever the script has done to it. A config is marked for its trainer."""

    def rewrite(self, call: Call) -> None:
        super().rewrite(call)
        if hasattr(call.owner, "__dataclass_fields__"):
            vars(call.owner)[_IS_OLDER] = True
        else:
            _give_a_copy(call)


def construct(function: Any, original: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Run a trainer's constructor, for a script whose only older keyword may be its config's."""
    call = Call(function, args, kwargs)
    if hasattr(call.get("args"), _IS_OLDER):
        _give_a_copy(call)
    original(*call.args, **call.kwargs)


def _give_a_copy(call: Call) -> None:
    did_copy = call.function.__qualname__ in _COPIED_IN and "ref_model" in call.parameters
    if did_copy and LOADS_ANEW.covers_installed() and _needs_a_copy(call):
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

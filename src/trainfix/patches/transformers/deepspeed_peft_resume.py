from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError
from trainfix.patches._overrides import override_name

LOAD = "transformers.integrations.deepspeed:deepspeed_load_checkpoint"
NAMES_SHOWN = 5

patch = Patch(
    "transformers-deepspeed-peft-resume",
    summary="A PEFT model cannot resume under DeepSpeed",
    symptoms=[CRASH],
    cause="Trainer leaves its frozen weights out of a checkpoint, and then demands every weight.",
    fix="Lets frozen weights be missing, also for `load_best_model_at_end`. A checkpoint that "
    "lacks a trainable weight, or has one too many, is refused.",
    affects=releases("transformers", since="4.37", fixed="4.38")
    & releases("deepspeed")
    & releases("peft"),
    meets=common("a resume of PEFT under DeepSpeed", Trait.DEEPSPEED),
    default_since="0.6.0",
    traceback=Traceback(through="(?s)load_module_state_dict.*for Peft"),
    errors=["Missing key(s) in state_dict"],
    fingerprint=Fingerprint(LOAD, digests=["06edf16dfdff"]),
)


@patch.wrap(LOAD)
def let_frozen_weights_be_missing(
    original: Original, deepspeed_engine: Any, *args: Any, **kwargs: Any
) -> Any:
    from peft import PeftModel

    model: Any = getattr(deepspeed_engine, "module", None)
    if not isinstance(model, PeftModel):
        return original(deepspeed_engine, *args, **kwargs)
    load = model.load_state_dict

    def load_state_dict(state: Any, strict: bool = True, **options: Any) -> Any:
        result = load(state, strict=False, **options)
        if strict:
            _require_the_rest(model, result)
        return result

    with override_name(vars(model), "load_state_dict", load_state_dict):
        return original(deepspeed_engine, *args, **kwargs)


def _require_the_rest(model: Any, result: Any) -> None:
    weights = model.state_dict(keep_vars=True)
    frozen = {id(weight) for weight in model.parameters() if not weight.requires_grad}
    missing = [name for name in result.missing_keys if id(weights.get(name)) not in frozen]
    for names, owner in ((missing, "checkpoint"), (result.unexpected_keys, "model")):
        if names:
            raise TrainfixError(
                f"{patch.id}: the {owner} lacks {len(names)} tensors, such as "
                f"{', '.join(names[:NAMES_SHOWN])}. Resume with the PEFT configuration that the "
                "checkpoint was trained with."
            )
    if result.missing_keys:
        patch.trigger()

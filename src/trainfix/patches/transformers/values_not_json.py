from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._saving import json_values
from trainfix.patches.transformers._library import NEWEST

SAVE_STATE = "transformers.trainer_callback:TrainerState.save_to_json"
WRITERS = (
    SAVE_STATE,
    "transformers.training_args:TrainingArguments.to_json_string",
    "transformers.configuration_utils:PretrainedConfig.to_json_string",
    "transformers.generation.configuration_utils:GenerationConfig.to_json_string",
    "transformers.tokenization_utils_base:PreTrainedTokenizerBase.save_pretrained",
)
KINDS = (
    *("Tensor", "ndarray", "float32", "float16", "int64", "bool_", "dtype", "device", "set"),
    *("PosixPath", "ListConfig", "DictConfig", "BitsAndBytesConfig"),
)

patch = Patch(
    "transformers-values-not-json",
    summary="A save fails if a metric or a setting is a tensor, a NumPy value, a dtype or a set",
    symptoms=[CRASH],
    cause="Trainer logs such values, as 4.38 does DeepSpeed's gradient norm, and configurations "
    "and tokenizers keep them. Each is then written with a bare `json.dumps`.",
    fix="Writes them as numbers, lists and text. Any other object stays refused.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    meets=common("a metric that is no Python number"),
    default_since="0.7.0",
    errors=[
        *(f"Object of type {kind} {json_values.REFUSAL}" for kind in KINDS),
        f"{json_values.KEY_REFUSAL}, not int64",
        "(graph leaves) support the deepcopy protocol",
    ],
    traceback=Traceback(through="save_to_json|save_metrics|to_json_string|save_pretrained"),
    limits="They load as what was written: a dtype as its name, and a set as a list.",
    fingerprint=Fingerprint(SAVE_STATE, digests=["73b0d3cf2053"]),
)


@patch.wrap(SAVE_STATE, optional=True)
def detach_what_was_logged(original: Original, self: Any, json_path: Any) -> Any:
    """The state is copied first, which a tensor with a history refuses."""
    for entry in self.log_history:
        for name, value in entry.items() if isinstance(entry, dict) else ():
            if getattr(value, "grad_fn", None) is not None:
                entry[name] = value.detach()
    return original(self, json_path)


for writer in WRITERS:
    json_values.allow(patch, writer)
json_values.allow(
    patch, "transformers.trainer:Trainer.save_metrics", written_in="transformers.trainer_pt_utils"
)

from __future__ import annotations

import copy
import functools
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

PREPARE = "trl.trainer.sft_trainer:SFTTrainer._prepare_dataset"

patch = Patch(
    "trl-sft-chat-prompt",
    summary="With transformers 5, SFTTrainer trains on the prompts of chat rows too",
    symptoms=[SILENT],
    cause="`apply_chat_template` now returns a dictionary, whose two keys TRL counts as the "
    "prompt's tokens.",
    fix="Has it return the tokens, as before.",
    affects=releases("trl", since="0.19", fixed="0.27.1") & releases("transformers", since="5.0"),
    links=["https://github.com/huggingface/trl/pull/4880"],
    unpatched="all but the first tokens of each prompt counted as its completion.",
    fingerprint=Fingerprint(PREPARE, digests=["03209fd19c8f", "579a8e3f0522", "e1a5ed6de62b"]),
)


@patch.wrap(PREPARE)
def return_the_tokens(
    original: Original, self: Any, dataset: Any, processing_class: Any, *args: Any, **kwargs: Any
) -> Any:
    from transformers import PreTrainedTokenizerBase

    tokenizer = processing_class
    if isinstance(tokenizer, PreTrainedTokenizerBase) and _has_chat_prompts(dataset):
        patch.trigger()
        tokenizer = copy.copy(tokenizer)  # a stream uses it long after this call
        apply = functools.partial(processing_class.apply_chat_template, return_dict=False)
        vars(tokenizer)["apply_chat_template"] = apply
    return original(self, dataset, tokenizer, *args, **kwargs)


def _has_chat_prompts(dataset: Any) -> bool:
    columns = getattr(dataset, "column_names", ())
    if columns is not None and "prompt" not in columns:
        return False
    row: Any = next(iter(dataset), {})
    return isinstance(row.get("prompt"), list) and "input_ids" not in row

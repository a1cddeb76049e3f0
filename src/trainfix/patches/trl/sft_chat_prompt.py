from __future__ import annotations

import copy
import functools
from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases

PREPARE = "trl.trainer.sft_trainer:SFTTrainer._prepare_dataset"

patch = Patch(
    "trl-sft-chat-prompt",
    summary="With transformers 5, SFTTrainer trains on the prompts of chat rows too",
    symptoms=[SILENT, CRASH],
    cause="`apply_chat_template` now returns a dictionary, whose two keys TRL counts as the "
    "prompt's tokens. On 0.19 the collator then fails on that dictionary.",
    fix="Has it return the tokens, as before.",
    affects=releases("trl", since="0.19", fixed="0.27.1") & releases("transformers", since="5.0"),
    meets=common("SFT on chat prompts and completions"),
    default_since="0.4.0",
    traceback=Traceback(through="trl/"),
    errors=["Could not infer dtype of dict"],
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
    if isinstance(tokenizer, PreTrainedTokenizerBase) and _may_have_chat_prompts(dataset):
        if _features(dataset):  # the rows may come from a cache, or from other processes
            patch.trigger()
        tokenizer = copy.copy(tokenizer)  # a stream uses it long after this call
        vars(tokenizer)["apply_chat_template"] = functools.partial(_apply, processing_class)
    return original(self, dataset, tokenizer, *args, **kwargs)


def _apply(tokenizer: Any, *args: Any, **kwargs: Any) -> Any:
    if "return_dict" not in kwargs and kwargs.get("tokenize", True):
        patch.trigger()
    return tokenizer.apply_chat_template(*args, **{"return_dict": False, **kwargs})


def _features(dataset: Any) -> Any:
    return getattr(dataset, "features", {})


def _may_have_chat_prompts(dataset: Any) -> bool:
    """Reads no row: that may draw random numbers, or use up a row of a stream."""
    features = _features(dataset)
    if features is None:
        return True
    if "prompt" not in features or "input_ids" in features:
        return False
    return getattr(features["prompt"], "dtype", None) not in ("string", "large_string", "null")

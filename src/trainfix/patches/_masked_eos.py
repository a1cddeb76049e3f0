"""Give back the labels of real EOS tokens, which a causal collator took for padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any


def restore_eos(collator: Any, examples: Any, batch: Any) -> bool:
    """Change `batch` in place, and return whether any label was given back."""
    eos = getattr(collator.tokenizer, "eos_token_id", None)
    if collator.mlm or eos is None or collator.tokenizer.pad_token_id != eos:
        return False
    if "attention_mask" not in batch or not isinstance(examples[0], Mapping):
        return False
    attended, labels = batch["attention_mask"].bool(), batch["labels"]
    if labels.dim() != 2 or attended.shape != labels.shape:
        return False
    is_eos = (batch["input_ids"] == eos) & attended
    real = is_eos & (labels != eos)
    # Nothing predicts a row's first token, which is the same one where BOS is EOS.
    real &= attended.cumsum(1) > 1
    if "attention_mask" not in examples[0]:  # then a run of them may be the dataset's own padding
        real[:, 1:] &= ~is_eos[:, :-1]
        real[:, :-1] &= ~is_eos[:, 1:]
    labels[real] = eos
    return bool(real.any())

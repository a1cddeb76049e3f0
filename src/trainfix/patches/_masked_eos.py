"""Give back the labels of real EOS tokens, which a causal collator took for padding."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from trainfix.core.declaration import Patch


def restore_eos(patch: Patch, collator: Any, examples: Any, batch: Any) -> None:
    """Change `batch` in place."""
    eos = getattr(collator.tokenizer, "eos_token_id", None)
    if collator.mlm or eos is None or collator.tokenizer.pad_token_id != eos:
        return
    if "attention_mask" not in batch or not isinstance(examples[0], Mapping):
        return
    attended, labels = batch["attention_mask"].bool(), batch["labels"]
    if labels.dim() != 2 or attended.shape != labels.shape:
        return
    is_eos = (batch["input_ids"] == eos) & attended
    real = is_eos & (labels != eos)
    # Nothing predicts a row's first token, which is the same one where BOS is EOS.
    real &= attended.cumsum(1) > 1
    if "attention_mask" not in examples[0]:  # then a run of them may be the dataset's own padding
        real[:, 1:] &= ~is_eos[:, :-1]
        real[:, :-1] &= ~is_eos[:, 1:]
    # Two are one text's end and the next one's start. More are padding, whatever the mask says.
    amid = is_eos[:, :-2] & is_eos[:, 1:-1] & is_eos[:, 2:]
    for first in range(3):
        real[:, first : first + amid.shape[1]] &= ~amid
    if real.any() and patch.corrects(collator):
        labels[real] = eos

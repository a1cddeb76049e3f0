from __future__ import annotations

import functools
from typing import Any, Mapping

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.trl import _collating, _sft

patch = Patch(
    "trl-sft-early-labels-ignored",
    summary="SFTTrainer before 0.16.1 ignores a dataset's labels, or cannot pad them",
    symptoms=[SILENT, CRASH],
    cause="The collator that it builds pads every column but `labels`, and then replaces that with "
    "the tokens.",
    fix="That collator pads and uses a `labels` column that has a label for each token. Padding "
    "stays out of the loss, also where the dataset has labelled it.",
    affects=releases("trl", since="0.8.1", fixed="0.16.1", untested_since="0"),
    meets=occasional("SFT on tokenized data with labels"),
    default_since="0.6.0",
    traceback=Traceback(through="trl/"),
    errors=["Perhaps your features (`labels` in this case) have excessive nesting"],
    links=["https://github.com/huggingface/trl/pull/3589"],
    footing=UPDATES,
    unpatched="the dataset's labels were ignored, and every token counted in the loss.",
    limits="From 0.14 `packing=True` drops the column, and from 0.15 so does Liger. A column that "
    "mostly differs from the tokens, such as tags or shifted labels, is left alone.",
    fingerprint=Fingerprint(_sft.INIT, digests=["605fea7b6764", "bd421dfe90f5", "f79e7b3945e4"]),
)
checkpoints.keep(patch)


# The other gives back each real EOS, of which the dataset's labels may hide some.
@patch.wrap(_sft.INIT, outside=["trl-sft-masks-eos"])
def mend_own_collator(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    collator = _sft.built_collator(self, args, kwargs)
    if collator is not None:
        _collating.mend(patch, collator, functools.partial(use_the_labels, collator))


def use_the_labels(collator: Any, collate: Original, examples: Any) -> Any:
    import torch

    if collator.mlm or not all(map(_labels_each_token, examples)):
        return collate(examples)
    batch = collate([{key: row[key] for key in row if key != "labels"} for row in examples])
    tokens, unpatched = batch["input_ids"], batch["labels"]
    labels = torch.full_like(tokens, _sft.IGNORED_LABEL)
    for padded, row in zip(labels, examples):
        length = len(row["input_ids"])
        start = len(padded) - length if collator.tokenizer.padding_side == "left" else 0
        padded[start : start + length] = torch.as_tensor(row["labels"][:length])
    if not _sft.are_the_tokens(labels, tokens):
        return collate(examples)
    # A column that was copied from padded tokens counts on the collator to hide the padding.
    batch["labels"] = labels.masked_fill(unpatched == _sft.IGNORED_LABEL, _sft.IGNORED_LABEL)
    changed = int((batch["labels"] != unpatched).sum())
    if changed:
        share = changed / int((unpatched != _sft.IGNORED_LABEL).sum())
        return batch if patch.corrects(by=share, of="the labels") else collate(examples)
    if any(len(row["labels"]) != tokens.shape[1] for row in examples):
        if not patch.is_on():
            return collate(examples)
        patch.trigger(changed_result=False)
    return batch


def _labels_each_token(row: Any) -> bool:
    """0.15 truncates only the tokens."""
    labels = row.get("labels") if isinstance(row, Mapping) else None
    return _sft.is_row_of_labels(labels) and len(row["labels"]) >= len(row["input_ids"])

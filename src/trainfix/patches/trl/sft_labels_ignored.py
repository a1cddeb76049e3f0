from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.trl._sft import are_the_tokens, is_row_of_labels

MODULE = "trl.trainer.sft_trainer"
COLLATE = f"{MODULE}:DataCollatorForLanguageModeling.torch_call"

patch = Patch(
    "trl-sft-labels-ignored",
    summary="SFTTrainer ignores the labels of a tokenized dataset, and trains on masked prompts",
    symptoms=[SILENT],
    cause="Its collator makes the labels from `input_ids`, and from 0.17 the column is dropped "
    "before that.",
    fix="That collator uses a `labels` column that has one label for each token.",
    affects=releases("trl", since="0.16.1", fixed="0.19"),
    meets=occasional("SFT on tokenized data with labels"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/3589"],
    unpatched="the dataset's labels were ignored, and every token counted in the loss.",
    limits="`packing=True` still drops the column, and from 0.17 so does `padding_free=True`. "
    "A column that mostly differs from the tokens, such as tags or shifted labels, stays ignored.",
    fingerprint=Fingerprint(COLLATE, digests=["2e14b6219296", "8e8988dccd13", "e3346f785f80"]),
)


@patch.wrap(f"{MODULE}:SFTTrainer._set_signature_columns_if_needed")
def keep_the_column(original: Original, self: Any) -> None:
    from trl.trainer.sft_trainer import DataCollatorForLanguageModeling

    original(self)
    # Another collator may be unable to pad the column.
    is_trls = type(self.data_collator) is DataCollatorForLanguageModeling
    if is_trls and "labels" not in self._signature_columns:
        self._signature_columns = [*self._signature_columns, "labels"]


@patch.wrap(COLLATE)
def use_the_labels(original: Original, self: Any, examples: Any) -> Any:
    batch = original(self, examples)
    if all(map(_labels_each_token, examples)):
        # The collator then pads and masks them just as it does its own.
        labels = original(
            self, [{**example, "input_ids": example["labels"]} for example in examples]
        )["labels"]
        if not labels.equal(batch["labels"]) and are_the_tokens(labels, batch["input_ids"]):
            batch["labels"] = labels
            patch.trigger()
    return batch


def _labels_each_token(example: Any) -> bool:
    labels = example.get("labels")
    return is_row_of_labels(labels) and len(labels) == len(example["input_ids"])

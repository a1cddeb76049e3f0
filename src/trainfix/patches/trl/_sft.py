"""What SFTTrainer's patches share: its default collator, and a dataset's own labels."""

from __future__ import annotations

from typing import Any, Mapping, Sequence

INIT = "trl.trainer.sft_trainer:SFTTrainer.__init__"
IGNORED_LABEL = -100


def built_collator(trainer: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """The collator of transformers that a trainer with these arguments has built, or None."""
    from transformers import DataCollatorForLanguageModeling

    given = args[2] if len(args) > 2 else kwargs.get("data_collator")
    is_built = given is None and type(trainer.data_collator) is DataCollatorForLanguageModeling
    return trainer.data_collator if is_built else None


def is_row_of_labels(labels: Any) -> bool:
    is_row = isinstance(labels, list) or getattr(labels, "ndim", 0) == 1
    return is_row and len(labels) > 0 and not isinstance(labels[0], (str, float, list))


def are_the_tokens(labels: Any, tokens: Any) -> bool:
    """The model shifts them itself. Some tokens may have been corrupted on purpose."""
    return bool(2 * (labels == tokens).sum() >= (labels != IGNORED_LABEL).sum())

"""The collator that TRL had before 0.20, which puts the loss on the answers alone."""

from __future__ import annotations

import warnings
from typing import Any, Sequence

from transformers import DataCollatorForLanguageModeling


class DataCollatorForCompletionOnlyLM(DataCollatorForLanguageModeling):  # type: ignore[misc]
    """Each template is a text or its tokens.

    Without `instruction_template`, the answer is what follows the last `response_template`.
    """

    def __init__(
        self,
        response_template: str | list[int],
        instruction_template: str | list[int] | None = None,
        *args: Any,
        mlm: bool = False,
        ignore_index: int = -100,
        padding_free: bool = False,
        **kwargs: Any,
    ) -> None:
        if padding_free:
            raise ValueError("For `padding_free`, use SFTConfig's option and no collator.")
        super().__init__(*args, mlm=mlm, **kwargs)
        self.response_template, self.instruction_template = response_template, instruction_template
        self.response_token_ids = self._tokens_of(response_template)
        self.instruction_token_ids = self._tokens_of(instruction_template)
        self.ignore_index, self.padding_free = ignore_index, padding_free

    def _tokens_of(self, template: Any) -> Any:
        is_text = isinstance(template, str)
        return self.tokenizer.encode(template, add_special_tokens=False) if is_text else template

    def torch_call(self, examples: Sequence[Any]) -> Any:
        batch = super().torch_call([_without_labels(example) for example in examples])
        for labels in batch["labels"]:
            for start, end in self._prompts_in(labels.tolist()):
                labels[start:end] = self.ignore_index
        return batch

    def _prompts_in(self, row: list[int]) -> list[tuple[int, int]]:
        answers = [at + len(self.response_token_ids) for at in _find(self.response_token_ids, row)]
        is_one_turn = self.instruction_token_ids is None
        questions = [0] if is_one_turn else _find(self.instruction_token_ids, row)
        if not answers or not questions:
            warnings.warn(
                "A row lacks the collator's template, and so adds nothing to the loss. It may "
                "have been cut short, or the template may have other tokens in its context.",
                stacklevel=2,
            )
            return [(0, len(row))]
        if is_one_turn:
            return [(0, answers[-1])]
        later = questions if questions[0] > answers[0] else questions[1:]
        starts = [0, *later]
        unanswered = [(questions[-1], len(row))] if len(starts) > len(answers) else []
        return [*zip(starts, answers), *unanswered]


def _find(template: Sequence[int], row: list[int]) -> list[int]:
    wanted, size = list(template), len(template)
    return [
        at for at, first in enumerate(row) if first == wanted[0] and row[at : at + size] == wanted
    ]


def _without_labels(example: Any) -> Any:
    """Newer trainers add labels and masks of each row's own length, which nothing here pads."""
    if not hasattr(example, "keys"):
        return example
    return {
        key: value
        for key, value in example.items()
        if key not in ("labels", "completion_mask", "assistant_masks")
    }

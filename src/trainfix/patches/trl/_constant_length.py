"""The dataset that TRL had before 0.20, which joins texts and cuts them into rows of one length."""

from __future__ import annotations

import dataclasses
import random
from typing import Any, Iterator

import torch
from torch.utils.data import IterableDataset


@dataclasses.dataclass(eq=False, repr=False)
class ConstantLengthDataset(IterableDataset):  # type: ignore[misc]
    """It reads the text for about `num_of_sequences` rows at a time, and drops the remainder."""

    tokenizer: Any
    dataset: Any
    dataset_text_field: str | None = None
    formatting_func: Any = None
    infinite: bool = False
    seq_length: int = 1024
    num_of_sequences: int = 1024
    chars_per_token: float = 3.6
    eos_token_id: int = 0
    shuffle: bool = True
    append_concat_token: bool = True
    add_special_tokens: bool = True

    def __post_init__(self) -> None:
        if self.formatting_func is None and self.dataset_text_field is None:
            raise ValueError(
                "ConstantLengthDataset needs `dataset_text_field` or `formatting_func`."
            )
        self.concat_token_id = self.tokenizer.eos_token_id or self.eos_token_id
        self.pretokenized = "input_ids" in (getattr(self.dataset, "column_names", None) or ())
        per_token = 1 if self.pretokenized else self.chars_per_token
        self.max_buffer_size = self.seq_length * per_token * self.num_of_sequences
        self.current_size = 0

    def __len__(self) -> int:
        return len(self.dataset)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        end, length = [self.concat_token_id] * self.append_concat_token, self.seq_length
        for texts in self._buffers():
            stream = [token for ids in self._encoded(self._mixed(texts)) for token in (*ids, *end)]
            rows = [stream[at : at + length] for at in range(0, len(stream) - length + 1, length)]
            for row in self._mixed(rows):
                self.current_size += 1
                yield {"input_ids": torch.tensor(row), "labels": torch.tensor(row)}

    def _texts(self) -> Iterator[Any]:
        text_of = self.formatting_func or (lambda row: row[self.dataset_text_field])
        goes_on = True
        while goes_on:
            goes_on = False  # an empty dataset ends
            for row in self.dataset:
                goes_on = self.infinite
                yield text_of(row)

    def _buffers(self) -> Iterator[list[Any]]:
        texts, size = [], 0
        for text in self._texts():
            texts.append(text)
            size += len(text)
            if size >= self.max_buffer_size:
                yield texts
                texts, size = [], 0
        if texts:
            yield texts

    def _encoded(self, texts: list[Any]) -> Any:
        if self.pretokenized:
            return texts
        options = {"add_special_tokens": self.add_special_tokens, "truncation": False}
        return self.tokenizer(texts, **options)["input_ids"]

    def _mixed(self, items: list[Any]) -> list[Any]:
        if self.shuffle:
            random.shuffle(items)
        return items

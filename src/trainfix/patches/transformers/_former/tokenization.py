"""A tokenizer's methods, in terms of calling it."""

from __future__ import annotations

import contextlib
from typing import Any, Iterator

_BY_POSITION = ("add_special_tokens", "padding", "truncation", "max_length", "stride")


def encode_plus(self: Any, text: Any, text_pair: Any = None, *args: Any, **options: Any) -> Any:
    if not isinstance(text, str) and not options.get("is_split_into_words"):
        raise TypeError("encode_plus takes a text, or words with `is_split_into_words=True`.")
    return self(text, text_pair, **_options(args, options))


def batch_encode_plus(self: Any, batch_text_or_text_pairs: Any, *args: Any, **options: Any) -> Any:
    rows, is_split = list(batch_text_or_text_pairs), options.get("is_split_into_words")
    firsts = [row[0] if is_split and row else row for row in rows]
    if all(isinstance(first, str) or not first for first in firsts):
        return self(rows, **_options(args, options))
    if any(isinstance(first, str) for first in firsts) or any(len(row) != 2 for row in rows):
        raise TypeError("batch_encode_plus takes either texts or pairs of texts.")
    return self([row[0] for row in rows], [row[1] for row in rows], **_options(args, options))


def _options(args: tuple[Any, ...], options: dict[str, Any]) -> dict[str, Any]:
    """transformers 5 would ignore the two older names."""
    if len(args) > len(_BY_POSITION):
        raise TypeError("Give the options after `stride` by keyword.")
    options = {**dict(zip(_BY_POSITION, args)), **options}
    has_limit, strategy = (
        options.get("max_length") is not None,
        options.pop("truncation_strategy", None),
    )
    if options.get("truncation") is None:
        options["truncation"] = True if has_limit and not options.get("padding") else strategy
    if options.pop("pad_to_max_length", False) and not options.get("padding"):
        options["padding"] = "max_length" if has_limit else "longest"
    return options


@contextlib.contextmanager
def as_target_tokenizer(self: Any) -> Iterator[None]:
    """Only translation's tokenizers have the two modes."""
    getattr(self, "_switch_to_target_mode", bool)()
    self._in_target_context_manager = True
    try:
        yield
    finally:
        self._in_target_context_manager = False
        getattr(self, "_switch_to_input_mode", bool)()


def _special_tokens(self: Any) -> list[Any]:
    tokens = [*self._special_tokens_map.values(), *self._extra_special_tokens]
    by_text = {str(token): token for token in reversed(tokens) if token is not None}
    return [by_text[text] for text in self.all_special_tokens]


all_special_tokens_extended = property(_special_tokens)

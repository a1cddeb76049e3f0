"""Rows of unequal length, whose words tell their number and where their answer starts.

So a reference needs only the tokens that the model was given, whatever a program's template adds.
"""

from __future__ import annotations

import random
from typing import Any, List, Sequence

import tokenizers
import transformers

Tokens = List[int]
PAD, BEGIN, END, UNKNOWN = range(4)
NUMBERS, PROMPTS, CHOSEN, REJECTED = range(4, 20), range(20, 28), range(28, 36), range(36, 44)
WORDS = ["<p>", "<b>", "<e>", "<u>", *(f"w{token}" for token in range(NUMBERS[0], REJECTED.stop))]


def tokenizer() -> Any:
    ids = {word: token for token, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token=WORDS[UNKNOWN]))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        **dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), WORDS)),
        model_input_names=["input_ids", "attention_mask"],
        model_max_length=64,
        chat_template="{% for turn in messages %}{{ turn['content'] }}{% endfor %}",
    )


def row(number: int) -> dict[str, str]:
    draw = random.Random(number).choices
    parts = {
        "prompt": [NUMBERS[number], *draw(PROMPTS, k=2)],
        "chosen": draw(CHOSEN, k=1 + 3 * number % 7),
        "rejected": draw(REJECTED, k=1 + number % 4),
    }
    return {name: "".join(f" {WORDS[word]}" for word in part) for name, part in parts.items()}


def unpaired(number: int) -> tuple[str, str, bool]:
    """A prompt, an answer, and whether that is a good one."""
    parts, is_good = row(number), number % 2 == 0
    return parts["prompt"], parts["chosen" if is_good else "rejected"], is_good


def chat(prompt: str, answer: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def unpadded(ids: Any) -> list[Tokens]:
    return [[token for token in tokens if token != PAD] for tokens in ids.tolist()]


def number_of(tokens: Tokens) -> int:
    return next(NUMBERS.index(token) for token in tokens if token in NUMBERS)


def answer_start(tokens: Tokens) -> int:
    return next(place for place, token in enumerate(tokens) if token >= CHOSEN.start)


def is_chosen(tokens: Tokens) -> bool:
    return tokens[answer_start(tokens)] in CHOSEN


def pairs(rows: Sequence[Tokens]) -> list[tuple[Tokens, Tokens]]:
    ordered = sorted(rows, key=lambda tokens: (number_of(tokens), not is_chosen(tokens)))
    return list(zip(ordered[::2], ordered[1::2]))

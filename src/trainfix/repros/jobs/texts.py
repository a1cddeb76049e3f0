"""Prompts and answers whose words tell the row's number, and where its answer starts.

So a reference needs only the tokens that the model was given, whatever a chat template adds.
"""

from __future__ import annotations

import random
from typing import Any, List, Sequence

from trainfix.repros.jobs import language

Tokens = List[int]
LETTERS, BEGIN = range(2, 8), 8  # "a" to "f", of which "a" also stands for an unknown word
NUMBERS, CHOSEN, REJECTED = range(9, 25), range(25, 28), range(28, language.VOCABULARY)
WORDS = ["<p>", "<e>", *"abcdef", "<b>", *(f"w{at}" for at in range(NUMBERS[0], REJECTED.stop))]
TURNS = "{% for turn in messages %}{{ turn['content'] }} <e> {% endfor %}"


def tokenizer(pad: str = "<p>", **options: Any) -> Any:
    """It has one more word than a model, `<never>`, which therefore none generates."""
    usual = {"bos_token": "<b>", "chat_template": TURNS, "model_max_length": 64}
    return language.tokenizer(pad, [*WORDS[2:], "<never>"], **{**usual, **options})


def parts(number: int, even_prompts: bool, even_answers: bool) -> dict[str, Tokens]:
    draw = random.Random(number).choices
    return {
        "prompt": [NUMBERS[number], *draw(LETTERS, k=2 if even_prompts else number % 2)],
        "chosen": draw(CHOSEN, k=2 if even_answers else 1 + 3 * number % 7),
        "rejected": draw(REJECTED, k=2 if even_answers else 1 + number % 4),
    }


def text_of(tokens: Tokens) -> str:
    return "".join(f" {WORDS[token]}" for token in tokens)


def chat(prompt: str, answer: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": prompt}, {"role": "assistant", "content": answer}]


def number_of(tokens: Tokens) -> int:
    return next(NUMBERS.index(token) for token in tokens if token in NUMBERS)


def answer_start(tokens: Tokens) -> int:
    return next(place for place, token in enumerate(tokens) if token >= CHOSEN.start)


def is_chosen(tokens: Tokens) -> bool:
    return tokens[answer_start(tokens)] in CHOSEN


def pairs(rows: Sequence[Tokens]) -> list[tuple[Tokens, Tokens]]:
    ordered = sorted(rows, key=lambda tokens: (number_of(tokens), not is_chosen(tokens)))
    return list(zip(ordered[::2], ordered[1::2]))

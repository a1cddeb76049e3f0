"""Compare the tokens that DPO scores with those that the chat template wrote."""

from __future__ import annotations

from typing import Any
from unittest import mock

from trainfix.repros.jobs import texts, trl
from trainfix.repros.kit.reproducer import Rank, require
from trainfix.repros.trl.dpo_keep_end import JOINS, SHORT

CHAT = {
    part: [{"role": "user" if part == "prompt" else "assistant", "content": text}]
    for part, text in SHORT.items()
}
TWO_TURNS = {**CHAT, "chosen": [{"role": "assistant", "content": text} for text in "ab"]}
repro = trl.reproducer("DPO")


def completion(trainer: Any, row: Any) -> Any:
    return trl.batch_of(trainer, [row])["chosen_input_ids"][0].tolist()


def chosen(rank: Rank, rows: Any, end_of_turn: str, **options: Any) -> Any:
    """The last row's."""
    tokenizer = texts.tokenizer(chat_template=texts.TURNS.replace("<e>", end_of_turn))
    trainer = trl.new_trainer(rank, trl.DPO, rows, tokenizer, **options)
    return completion(trainer, trainer.train_dataset[-1])


@repro.case("a template that writes EOS and a separator", when=JOINS)
def chat(rank: Rank) -> None:
    got = chosen(rank, [CHAT], "<e> f")
    require(got == [5, 5, 1, 7], f"the completion is {got}")


@repro.case("after a row that is truncated", when=JOINS)
def truncated(rank: Rank) -> None:
    answer = [{"role": "assistant", "content": "a b c d e f"}]
    long = {**CHAT, "chosen": answer, "rejected": answer}
    got = chosen(rank, [long, CHAT], "<e>", max_completion_length=5)
    require(got == [5, 5, 1], f"the completion is {got}")


@repro.case("two turns, tokenized with no EOS appended", healthy=True, when=JOINS)
def own_tokenizing(rank: Rank) -> Any:
    def tokenize_row(features: Any, processing_class: Any, *_: Any, **__: Any) -> Any:
        return {f"{part}_input_ids": processing_class.encode(features[part]) for part in CHAT}

    own = type("Own", trl.classes("DPO")[:1], {"tokenize_row": staticmethod(tokenize_row)})
    with mock.patch("trl.DPOTrainer", own):
        got = chosen(rank, [TWO_TURNS], "<e>")
    require(got == [2, 1, 3, 1], f"the completion is {got}")
    return got


@repro.case("plain text, and a template with no EOS", healthy=True, when=JOINS)
def healthy(rank: Rank) -> Any:
    return [chosen(rank, [SHORT], "<e>"), chosen(rank, [CHAT], "f")]

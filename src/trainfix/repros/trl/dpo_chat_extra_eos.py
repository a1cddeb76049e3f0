"""Compare the tokens that DPO scores with those that the chat template wrote."""

from __future__ import annotations

from typing import Any
from unittest import mock

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.dpo_keep_end import SHORT, prepare

TESTED = releases("trl", since="0.14", fixed="0.29")
CHAT = {
    part: [{"role": "user" if part == "prompt" else "assistant", "content": text}]
    for part, text in SHORT.items()
}
repro = Reproducer(prepare)


def chosen(rank: Rank, rows: Any, end_of_turn: str, **options: Any) -> Any:
    """The last row's."""
    template = "{% for turn in messages %}{{ turn['content'] }} " + end_of_turn + " {% endfor %}"
    tokenizer = language.tokenizer("<p>", chat_template=template)
    models = {"model": language.llama(), "ref_model": language.llama()}
    trainer = new_trainer(rank, "DPO", rows, tokenizer, options, **models)
    return trainer.data_collator([trainer.train_dataset[-1]])["chosen_input_ids"][0].tolist()


@repro.case("a template that writes EOS and a separator", when=TESTED)
def chat(rank: Rank) -> None:
    got = chosen(rank, [CHAT], "<e> f")
    require(got == [5, 5, 1, 7], f"the completion is {got}")


@repro.case("after a row that is truncated", when=TESTED)
def truncated(rank: Rank) -> None:
    answer = [{"role": "assistant", "content": "a b c d e f"}]
    long = {**CHAT, "chosen": answer, "rejected": answer}
    got = chosen(rank, [long, CHAT], "<e>", max_completion_length=5)
    require(got == [5, 5, 1], f"the completion is {got}")


@repro.case("two turns, tokenized with no EOS appended", healthy=True, when=TESTED)
def own_tokenizing(rank: Rank) -> Any:
    import trl

    def tokenize_row(features: Any, processing_class: Any, *_: Any, **__: Any) -> Any:
        return {f"{part}_input_ids": processing_class.encode(features[part]) for part in CHAT}

    own = type("Own", (trl.DPOTrainer,), {"tokenize_row": staticmethod(tokenize_row)})
    turns = [{"role": "assistant", "content": text} for text in "ab"]
    with mock.patch.object(trl, "DPOTrainer", own):
        got = chosen(rank, [{**CHAT, "chosen": turns}], "<e>")
    require(got == [2, 1, 3, 1], f"the completion is {got}")
    return got


@repro.case("plain text, and a template with no EOS", healthy=True, when=TESTED)
def healthy(rank: Rank) -> Any:
    return [chosen(rank, [SHORT], "<e>"), chosen(rank, [CHAT], "f")]

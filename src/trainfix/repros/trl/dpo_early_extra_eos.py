"""Compare the tokens that DPO scores with those that the chat template wrote."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.trl._trainers import new_trainer
from trainfix.repros.trl.dpo_chat_extra_eos import CHAT, chosen
from trainfix.repros.trl.dpo_keep_end import SHORT, prepare

TESTED = releases("trl", since="0.12", fixed="0.14")
TEMPLATE = "{% for turn in messages %}{{ turn['content'] }} <e> {% endfor %}"
repro = Reproducer(prepare)


@repro.case("a template that writes EOS and a separator", when=TESTED)
def chat(rank: Rank) -> None:
    got = chosen(rank, [CHAT], "<e> f")
    require(got == [5, 5, 1, 7], f"the completion is {got}")


@repro.case("chat rows to evaluate on", when=TESTED)
def evaluated(rank: Rank) -> None:
    import datasets

    rows, tokenizer = datasets.Dataset.from_list([CHAT]), language.tokenizer("<p>")
    tokenizer.chat_template = TEMPLATE
    for given in (rows, datasets.DatasetDict(chat=rows)):
        models = {"model": language.llama(), "ref_model": language.llama()}
        trainer = new_trainer(rank, "DPO", [SHORT], tokenizer, {}, eval_dataset=given, **models)
        prepared = trainer.eval_dataset if given is rows else trainer.eval_dataset["chat"]
        got = trainer.data_collator([prepared[0]])["chosen_input_ids"].tolist()
        require(got == [[5, 5, 1]], f"the completion is {got}")


@repro.case("a script that takes it off itself", healthy=True, when=TESTED)
def made_up_for(rank: Rank) -> Any:
    tokenizer = language.tokenizer("<p>", chat_template=TEMPLATE)
    turns = [{"role": "assistant", "content": text} for text in "ab"]
    models = {"model": language.llama(), "ref_model": language.llama()}
    trainer = new_trainer(rank, "DPO", [{**CHAT, "chosen": turns}], tokenizer, {}, **models)
    columns = "chosen_input_ids", "rejected_input_ids"
    rows = trainer.train_dataset.map(lambda row: {column: row[column][:-1] for column in columns})
    got = trainer.data_collator([rows[0]])["chosen_input_ids"].tolist()
    require(got == [[2, 1, 3, 1]], f"the completion is {got}")
    return got


@repro.case("plain text, and a template with no EOS", healthy=True, when=TESTED)
def healthy(rank: Rank) -> Any:
    return [chosen(rank, [SHORT], "<e>"), chosen(rank, [CHAT], "f")]

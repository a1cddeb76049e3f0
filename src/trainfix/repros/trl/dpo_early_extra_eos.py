"""Compare the tokens that DPO scores with those that the chat template wrote."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _tiny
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

    rows, tokenizer = datasets.Dataset.from_list([CHAT]), _tiny.tokenizer("<p>")
    tokenizer.chat_template = TEMPLATE
    for given in (rows, datasets.DatasetDict(chat=rows)):
        models = {"model": _tiny.llama(), "ref_model": _tiny.llama()}
        trainer = new_trainer(rank, "DPO", [SHORT], tokenizer, {}, eval_dataset=given, **models)
        prepared = trainer.eval_dataset if given is rows else trainer.eval_dataset["chat"]
        require(prepared[0]["chosen_input_ids"] == [5, 5, 1], f"the row is {prepared[0]}")


@repro.case("plain text, and a template with no EOS", healthy=True, when=TESTED)
def healthy(rank: Rank) -> Any:
    return [chosen(rank, [SHORT], "<e>"), chosen(rank, [CHAT], "f")]

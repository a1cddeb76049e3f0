"""Compare the tokens that DPO scores with those that the chat template wrote."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.dpo_chat_extra_eos import CHAT, TWO_TURNS, chat, completion, healthy
from trainfix.repros.trl.dpo_keep_end import JOINS, SHORT

repro = trl.reproducer("DPO")
repro.case("a template that writes EOS and a separator", when=JOINS)(chat)
repro.case("plain text, and a template with no EOS", healthy=True, when=JOINS)(healthy)


@repro.case("chat rows to evaluate on", when=JOINS)
def evaluated(rank: Rank) -> None:
    import datasets

    rows = datasets.Dataset.from_list([CHAT])
    for given in (rows, datasets.DatasetDict(chat=rows)):
        trainer = trl.new_trainer(rank, trl.DPO, [SHORT], given={"eval_dataset": given})
        prepared = trainer.eval_dataset if given is rows else trainer.eval_dataset["chat"]
        got = completion(trainer, prepared[0])
        require(got == [5, 5, 1], f"the completion is {got}")


@repro.case(
    "a script that takes it off itself",
    healthy=True,
    when=releases("trl", since="0.12", fixed="0.14"),
)
def made_up_for(rank: Rank) -> Any:
    trainer = trl.new_trainer(rank, trl.DPO, [TWO_TURNS])
    columns = "chosen_input_ids", "rejected_input_ids"
    rows = trainer.train_dataset.map(lambda row: {column: row[column][:-1] for column in columns})
    got = completion(trainer, rows[0])
    require(got == [2, 1, 3, 1], f"the completion is {got}")
    return got

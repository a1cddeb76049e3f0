"""See which tokens `DataCollatorForChatML` holds the model to."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.jobs import texts
from trainfix.repros.jobs.texts import TURNS
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

CHAT = {"messages": texts.chat("a b", "f c")}
LABELS_THE_TURN = releases("trl", since="0.11.3", fixed="0.26")
repro = Reproducer(lambda: importlib.import_module("trl.trainer.utils"))


def collated(template: str, row: Any) -> dict[str, Any]:
    from trl.trainer.utils import DataCollatorForChatML

    batch = DataCollatorForChatML(texts.tokenizer(chat_template=template))([row])
    return {name: rows[0].tolist() for name, rows in batch.items()}


@repro.case("a template with a generation prompt", when=LABELS_THE_TURN)
def prompted(rank: Rank) -> None:
    got = collated(TURNS + "{% if add_generation_prompt %}f {% endif %}", CHAT)
    require(got["labels"] == [-100] * 4 + [4, 1], f"the labels are {got['labels']}")
    require(got["prompts"] == [2, 3, 1, 7], f"the prompt is {got['prompts']}")


@repro.case("a template with none, and a tokenized row", healthy=True, when=LABELS_THE_TURN)
def healthy(rank: Rank) -> Any:
    tokenized = {**CHAT, "input_ids": [2, 3, 1, 5, 5], "attention_mask": [1] * 5}
    return [collated(TURNS, CHAT), collated(TURNS, tokenized)]

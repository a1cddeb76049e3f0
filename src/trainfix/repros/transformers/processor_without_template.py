"""Save a processor that sets its own parts, and skips the base class's `__init__`."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


def save(rank: Rank, skips: bool) -> Any:
    from transformers import PreTrainedTokenizerFast, ProcessorMixin

    class OwnProcessor(ProcessorMixin):
        attributes = ["tokenizer"]  # noqa: RUF012
        tokenizer_class = "AutoTokenizer"

        def __init__(self, tokenizer: Any) -> None:
            if skips:
                self.tokenizer = tokenizer
            else:
                super().__init__(tokenizer)

    OwnProcessor(language.tokenizer()).save_pretrained(rank.scratch)
    ids = PreTrainedTokenizerFast.from_pretrained(rank.scratch)("b a")["input_ids"]
    require(ids == [3, 2], f"the saved tokenizer gives {ids}")
    return sorted(file.name for file in rank.scratch.glob("*.json"))


repro.case("its own __init__")(partial(save, skips=True))
repro.case("the base class's", healthy=True)(partial(save, skips=False))

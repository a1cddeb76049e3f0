"""Take the EOS that DPO appended off the chat completions that have their own."""

from __future__ import annotations

import itertools
from typing import Any

from trainfix.core.declaration import Patch

COLUMNS = ("chosen_input_ids", "rejected_input_ids")
ROWS_READ = 1000  # in search of one that `max_completion_length` has not cut


def with_one_eos(patch: Patch, trainer: Any, dataset: Any, prepared: Any, processor: Any) -> Any:
    """`prepared` is what the trainer has made of `dataset`."""
    tokenizer = getattr(processor, "tokenizer", processor)
    eos = tokenizer.eos_token_id
    chosen = (getattr(dataset, "features", None) or {}).get("chosen")
    is_chat = chosen is not None and getattr(chosen, "dtype", None) not in (
        "string",
        "large_string",
    )
    if not is_chat:
        return prepared
    rows = itertools.islice(prepared, ROWS_READ)
    completions = (row.get(column, ()) for row in rows for column in COLUMNS)
    uncut = (one for one in completions if len(one) and one[-1] == eos)
    doubled = [one for one in itertools.islice(uncut, len(COLUMNS)) if _has_two(one, eos)]
    if not _is_tokenized_by_trl(trainer):  # then the first may only end an earlier turn
        doubled = [one for one in doubled if not tokenizer.decode(_between(one, eos)).strip()]
    if not doubled:
        return prepared
    patch.trigger()
    return prepared.map(_without_the_second, fn_kwargs={"eos": eos})


def _is_tokenized_by_trl(trainer: Any) -> bool:
    from trl.trainer.dpo_trainer import DPOTrainer

    name = "process_row" if getattr(trainer, "is_vision_model", False) else "tokenize_row"
    return getattr(trainer, name) is getattr(DPOTrainer, name)


def _between(tokens: Any, eos: int) -> list[int]:
    """What lies between the last two."""
    return list(itertools.takewhile(lambda token: token != eos, list(tokens)[-2::-1]))[::-1]


def _has_two(tokens: Any, eos: int) -> bool:
    return len(tokens) > 1 and tokens[-1] == eos and eos in tokens[:-1]


def _without_the_second(row: Any, eos: int) -> dict[str, Any]:
    return {one: row[one][:-1] if _has_two(row[one], eos) else row[one] for one in COLUMNS}

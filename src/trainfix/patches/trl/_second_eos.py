"""Find the EOS that DPO appended to chat completions that have their own."""

from __future__ import annotations

import itertools
from typing import Any

COLUMNS = ("chosen_input_ids", "rejected_input_ids")
ROWS_READ = 1000  # in search of one that `max_completion_length` has not cut


def doubled_ends(trainer: Any, dataset: Any, prepared: Any, processor: Any) -> list[list[int]]:
    """How such completions end, from the one EOS to the other. `prepared` is made of `dataset`."""
    tokenizer = getattr(processor, "tokenizer", processor)
    eos = tokenizer.eos_token_id
    chosen = (getattr(dataset, "features", None) or {}).get("chosen")
    is_chat = chosen is not None and getattr(chosen, "dtype", None) not in (
        "string",
        "large_string",
    )
    if not is_chat:
        return []
    rows = itertools.islice(prepared, ROWS_READ)
    completions = (row.get(column, ()) for row in rows for column in COLUMNS)
    uncut = (completion for completion in completions if len(completion) and completion[-1] == eos)
    doubled = [row for row in itertools.islice(uncut, len(COLUMNS)) if has_two(row, eos)]
    gaps = [_between(row, eos) for row in doubled]
    if not _is_tokenized_by_trl(trainer):  # then the first may only end an earlier turn
        gaps = [gap for gap in gaps if not tokenizer.decode(gap).strip()]
    return [[eos, *map(int, gap), eos] for gap in gaps]


def _is_tokenized_by_trl(trainer: Any) -> bool:
    from trl.trainer.dpo_trainer import DPOTrainer

    name = "process_row" if getattr(trainer, "is_vision_model", False) else "tokenize_row"
    return getattr(trainer, name) is getattr(DPOTrainer, name)


def _between(tokens: Any, eos: int) -> list[int]:
    """What lies between the last two."""
    return list(itertools.takewhile(lambda token: token != eos, list(tokens)[-2::-1]))[::-1]


def has_two(tokens: Any, eos: int) -> bool:
    return len(tokens) > 1 and tokens[-1] == eos and eos in tokens[:-1]

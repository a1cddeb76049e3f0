from __future__ import annotations

import itertools
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

PREPARE = "trl.trainer.dpo_trainer:DPOTrainer._prepare_dataset"
COLUMNS = ("chosen_input_ids", "rejected_input_ids")
ROWS_READ = 1000  # in search of one that `max_completion_length` has not cut

patch = Patch(
    "trl-dpo-chat-extra-eos",
    summary="DPO scores a second EOS after each chat completion, which the model never generates",
    symptoms=[SILENT],
    cause="It appends an EOS to every completion, though the chat template has written one.",
    fix="Takes the appended one off a chat completion that has its own.",
    affects=releases("trl", since="0.14", fixed="0.27.2"),
    links=["https://github.com/huggingface/trl/pull/4908"],
    unpatched="each completion's score included an EOS after its end.",
    limits="A stream that declares no features is left alone. Reference log-probabilities "
    "that were stored without trainfix must be computed again.",
    fingerprint=Fingerprint(PREPARE, digests=["3c501e7d5fdf", "b02bdce5f38c"]),
)


@patch.wrap(PREPARE)
def keep_one_eos(
    original: Original, self: Any, dataset: Any, processing_class: Any, *args: Any, **kwargs: Any
) -> Any:
    prepared = original(self, dataset, processing_class, *args, **kwargs)
    tokenizer = getattr(processing_class, "tokenizer", processing_class)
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
    if not _is_tokenized_by_trl(self):  # then the first may only end an earlier turn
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

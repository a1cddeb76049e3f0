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
    eos = getattr(processing_class, "tokenizer", processing_class).eos_token_id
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
    if not any(_has_two(one, eos) for one in itertools.islice(uncut, len(COLUMNS))):
        return prepared
    patch.trigger()
    return prepared.map(_without_the_second, fn_kwargs={"eos": eos})


def _has_two(tokens: Any, eos: int) -> bool:
    return len(tokens) > 1 and tokens[-1] == eos and eos in tokens[:-1]


def _without_the_second(row: Any, eos: int) -> dict[str, Any]:
    return {one: row[one][:-1] if _has_two(row[one], eos) else row[one] for one in COLUMNS}

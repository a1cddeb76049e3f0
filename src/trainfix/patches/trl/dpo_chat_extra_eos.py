from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.trl._second_eos import COLUMNS, doubled_ends, has_two

PREPARE = "trl.trainer.dpo_trainer:DPOTrainer._prepare_dataset"

patch = Patch(
    "trl-dpo-chat-extra-eos",
    summary="DPO scores a second EOS after each chat completion, which the model never generates",
    symptoms=[SILENT],
    cause="It appends an EOS to every completion, though the chat template has written one.",
    fix="Takes the appended one off a chat completion that has its own.",
    affects=releases("trl", since="0.14", fixed="0.27.2"),
    meets=common("DPO on chat data"),
    default_since="0.4.0",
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
    ends = doubled_ends(self, dataset, prepared, processing_class)
    if not ends:
        return prepared
    patch.trigger()
    return prepared.map(_without_the_second, fn_kwargs={"eos": ends[0][-1]})


def _without_the_second(row: Any, eos: int) -> dict[str, Any]:
    return {
        column: row[column][:-1] if has_two(row[column], eos) else row[column] for column in COLUMNS
    }

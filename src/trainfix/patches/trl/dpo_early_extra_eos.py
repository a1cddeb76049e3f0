from __future__ import annotations

import functools
import inspect
from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.trl import _collating
from trainfix.patches.trl._second_eos import COLUMNS, doubled_ends

TRAINER = "trl.trainer.dpo_trainer:DPOTrainer"

patch = Patch(
    "trl-dpo-early-extra-eos",
    summary="DPO before 0.14 scores a second EOS after each chat completion",
    symptoms=[SILENT],
    cause="It appends an EOS to every completion, though the chat template has written one.",
    fix="The collator takes the appended one off a chat completion that has its own.",
    affects=releases(
        "trl", since=Edge("0.12", TRAINER, text="maybe_apply_chat_template"), fixed="0.14"
    ),
    meets=common("DPO on chat data"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/4908"],
    footing=UPDATES,
    unpatched="each completion's score included an EOS after its end.",
    limits="A collator of another class than TRL's is left alone. Reference log-probabilities "
    "that were stored without trainfix must be computed again.",
    fingerprint=Fingerprint(f"{TRAINER}.__init__", digests=["2246627c3d26", "447e7a6d7aba"]),
)
checkpoints.keep(patch)


@patch.wrap(f"{TRAINER}.__init__")
def keep_one_eos(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    from trl.trainer.dpo_trainer import DPOTrainer, PreferenceCollator

    original(self, *args, **kwargs)
    given = {**inspect.signature(DPOTrainer.__init__).bind_partial(self, *args).arguments, **kwargs}
    ends = []
    for name in ("train_dataset", "eval_dataset"):
        for dataset, prepared in zip(_splits(given.get(name)), _splits(getattr(self, name))):
            ends += doubled_ends(self, dataset, prepared, self.processing_class)
    # Not in the dataset: a resume's footing is known only later, and the script may yet mend it.
    if ends and type(self.data_collator) is PreferenceCollator:
        _collating.mend(patch, self.data_collator, functools.partial(without_the_second, ends))


def without_the_second(ends: list[list[int]], collate: Original, examples: Any) -> Any:
    def cut(tokens: Any) -> Any:
        is_doubled = any(list(tokens[-len(end) :]) == end for end in ends)
        return tokens[:-1] if is_doubled and patch.corrects() else tokens

    return collate(
        [{**row, **{column: cut(row[column]) for column in COLUMNS}} for row in examples]
    )


def _splits(dataset: Any) -> list[Any]:
    return list(dataset.values()) if isinstance(dataset, dict) else [dataset]

from __future__ import annotations

import inspect
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.trl._second_eos import with_one_eos

TRAINER = "trl.trainer.dpo_trainer:DPOTrainer"

patch = Patch(
    "trl-dpo-early-extra-eos",
    summary="DPO before 0.14 scores a second EOS after each chat completion",
    symptoms=[SILENT],
    cause="It appends an EOS to every completion, though the chat template has written one.",
    fix="Takes the appended one off a chat completion that has its own.",
    affects=releases("trl", since="0.12", fixed="0.14"),
    links=["https://github.com/huggingface/trl/pull/4908"],
    unpatched="each completion's score included an EOS after its end.",
    limits="Reference log-probabilities that were stored without trainfix must be computed again.",
    fingerprint=Fingerprint(f"{TRAINER}.__init__", digests=[]),
)


@patch.wrap(f"{TRAINER}.__init__")
def keep_one_eos(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    from trl.trainer.dpo_trainer import DPOTrainer

    original(self, *args, **kwargs)
    given = {**inspect.signature(DPOTrainer.__init__).bind_partial(self, *args).arguments, **kwargs}
    for name in ("train_dataset", "eval_dataset"):
        dataset, prepared = given.get(name), getattr(self, name)
        if isinstance(dataset, dict):  # a DatasetDict
            for key, split in dataset.items():
                prepared[key] = with_one_eos(
                    patch, self, split, prepared[key], self.processing_class
                )
        elif dataset is not None:
            setattr(self, name, with_one_eos(patch, self, dataset, prepared, self.processing_class))

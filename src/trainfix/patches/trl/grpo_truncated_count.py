from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge

GENERATE = "trl.trainer.grpo_trainer:GRPOTrainer._generate_and_score_completions"
COUNT = "num_items_in_batch"
DIVIDED_BY_THE_COUNT = ("dapo", "cispo", "vespo")

patch = Patch(
    "trl-grpo-truncated-count",
    summary="With `mask_truncated_completions`, GRPO's loss is divided by the masked tokens too",
    symptoms=[SILENT],
    cause="The tokens are counted before the truncated completions are masked.",
    fix="Counts them again after it, with one gather of a number for each batch that is generated.",
    affects=releases("trl", since=Edge("0.22", GENERATE, text=COUNT), fixed="1.9"),
    meets=occasional("GRPO with mask_truncated_completions"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/6439"],
    unpatched="gradients shrank by the share of the tokens that were in truncated completions.",
    fingerprint=Fingerprint(GENERATE, digests=["03ae5ecab9c9", "28001084e3f3", "e349a73758aa"]),
)


@patch.wrap(GENERATE)
def count_after_masking(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    batch = original(self, *args, **kwargs)
    if self.mask_truncated_completions and self.loss_type in DIVIDED_BY_THE_COUNT:
        counted = batch["completion_mask"] * batch.get("tool_mask", 1)
        count = self.accelerator.gather(counted.sum()).sum()
        if count not in (0, batch[COUNT]):
            batch[COUNT] = count
            patch.trigger()
    return batch

from __future__ import annotations

from typing import Any

from trainfix.core.bug import common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

FORWARD = "trl.trainer.dpo_trainer:DPOTrainer.concatenated_forward"
SIDES = ("chosen", "rejected")

patch = Patch(
    "trl-dpo-last-token",
    summary="DPO drops the last token, usually the EOS, from the longest rows of most batches",
    symptoms=[SILENT],
    cause="Where it trims the columns that hold only padding, it trims one more.",
    fix="Appends a spare token to those rows, for it to trim.",
    affects=releases("trl", since="0.12", fixed="0.13"),
    meets=common("any DPO"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/trl/pull/2332"],
    unpatched="the longest rows of a batch lost their last token.",
    fingerprint=Fingerprint(FORWARD, digests=["2360a1e5b3ea"]),
)


@patch.wrap(FORWARD)
def append_a_spare_token(original: Original, self: Any, model: Any, batch: Any) -> Any:
    from torch.nn.functional import pad

    if self.is_encoder_decoder:
        return original(self, model, batch)
    prompts = batch["prompt_attention_mask"]
    masks = {side: batch[f"{side}_attention_mask"] for side in SIDES}
    lengths = {side: prompts.sum(1) + mask.sum(1) for side, mask in masks.items()}
    longest = int(lengths["chosen"].maximum(lengths["rejected"]).max())
    width = prompts.shape[1] + max(mask.shape[1] for mask in masks.values())
    if longest == width or longest > (self.args.max_length or longest):
        return original(self, model, batch)
    patch.trigger()
    batch = dict(batch)
    for side, mask in masks.items():
        is_longest = (lengths[side] == longest).to(mask.dtype)
        wider = pad(mask, (0, 1)).scatter(1, mask.sum(1, keepdim=True), is_longest[:, None])
        batch[f"{side}_attention_mask"] = wider
        ids = f"{side}_input_ids"
        batch[ids] = pad(batch[ids], (0, 1), value=self.padding_value)
    return original(self, model, batch)

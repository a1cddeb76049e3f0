from __future__ import annotations

from typing import Any

from trainfix.core.bug import occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.footing import UPDATES
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name

FORWARD = "trl.trainer.dpo_trainer:DPOTrainer.concatenated_forward"

patch = Patch(
    "trl-dpo-truncation-mode",
    summary="DPO ignores `truncation_mode`, and cuts the completions off rows that are too long",
    symptoms=[SILENT],
    cause="Nothing reads the option, whose default is `keep_end`. The first `max_length` tokens "
    "are kept.",
    fix="With `keep_end`, keeps the last `max_length` tokens of each row.",
    affects=releases(
        "trl", since=Edge("0.12", FORWARD, text="completion_attention_mask"), fixed="0.14"
    ),
    meets=occasional("DPO with a truncation_mode"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/trl/pull/2551"],
    footing=UPDATES,
    unpatched="rows over `max_length` lost their end, and not their start.",
    limits="Rows with images, which are at their start, and a subclass with its own copy of "
    "`concatenated_forward` are left alone. Reference log-probabilities that were stored without "
    "trainfix must be computed again.",
    fingerprint=Fingerprint(FORWARD, digests=["08221f018410", "2360a1e5b3ea"]),
)
checkpoints.keep(patch)


# The other adds a spare token to rows that fit, which must not count as one too many.
@patch.wrap(FORWARD, outside=["trl-dpo-last-token"])
def keep_each_end(original: Original, self: Any, model: Any, batch: Any) -> Any:
    length, join = self.args.max_length, self.concatenated_inputs
    is_text = not self.is_encoder_decoder and "pixel_values" not in batch
    if not (length and is_text and self.truncation_mode == "keep_end" and _is_over(batch, length)):
        return original(self, model, batch)

    def concatenated_inputs(*args: Any, **kwargs: Any) -> Any:
        return _ends_of(join(*args, **kwargs), length)

    with override_name(vars(self), "concatenated_inputs", concatenated_inputs):
        return original(self, model, batch)


def _is_over(batch: Any, length: int) -> bool:
    masks = [batch[f"{part}_attention_mask"] for part in ("prompt", "chosen", "rejected")]
    if masks[0].shape[1] + max(mask.shape[1] for mask in masks[1:]) <= length:
        return False  # known without a read from the device
    prompts, chosen, rejected = (mask.sum(1) for mask in masks)
    return bool((prompts + chosen.maximum(rejected) > length).any())


def _ends_of(rows: Any, length: int) -> Any:
    """As the trainer takes them: prompts that are padded on the left, and then completions."""
    import torch

    prompts, completions = rows["prompt_attention_mask"], rows["completion_attention_mask"]
    if not prompts[:, -1].all() or not completions[:, 0].all() or not patch.corrects():
        return rows
    width = prompts.shape[1]
    tokens = torch.cat([rows["prompt_input_ids"], rows["completion_input_ids"]], 1)
    first, end = width - prompts.sum(1, keepdim=True), width + completions.sum(1, keepdim=True)
    start = first.maximum(end - length)
    # Nothing predicts the first token that is kept, so it belongs to the prompt.
    split = (start + 1).clamp(min=width)
    # TRL 0.12 trims a column before it truncates, so a row that is cut gets a spare token.
    end = end + (start > first)
    columns = split - width + torch.arange(tokens.shape[1] + 1, device=tokens.device)
    kept = ((start <= columns) & (columns < end)).to(prompts.dtype)
    tokens = tokens.gather(1, columns.clamp(max=tokens.shape[1] - 1))
    return {
        **rows,
        "prompt_input_ids": tokens[:, :width],
        "prompt_attention_mask": kept[:, :width],
        "completion_input_ids": tokens[:, width:],
        "completion_attention_mask": kept[:, width:],
    }

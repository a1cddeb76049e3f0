from __future__ import annotations

from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.footing import LAYOUT
from trainfix.patches import _regrouping

CREATE = "peft.optimizers.loraplus:create_loraplus_optimizer"

patch = Patch(
    "peft-loraplus-embedding",
    summary="LoRA+ ignores `loraplus_lr_embedding`",
    symptoms=[SILENT],
    cause="It asks whether a weight, not its layer, is an embedding, so that group stays empty.",
    fix="Steps each embedding's adapter in that group, whose rate is 1e-6 unless you give one. "
    "Between steps, and in a checkpoint, the groups are PEFT's.",
    affects=releases("peft", since="0.13", fixed="0.21"),
    meets=rare("LoRA+ on an embedding"),
    default_since="0.6.0",
    links=["https://github.com/huggingface/peft/pull/3503"],
    footing=LAYOUT,
    unpatched="an embedding's adapter was trained at `lr`.",
    limits="Under DeepSpeed, the optimizer's saved state loads only with trainfix. Under DeepSpeed "
    "without Trainer, a resume is refused unless this patch is on or off as it was at the save: "
    "set its variable to match.",
    fingerprint=Fingerprint(CREATE, digests=["ba3268b97c09", "bec96d6e7d1a"]),
)
_regrouping.keep(patch)


@patch.wrap(CREATE)
def fill_the_group(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    optimizer = original(model, *args, **kwargs)
    named = dict(model.named_parameters())
    moved = [
        weight
        for name, weight in named.items()
        if weight.requires_grad and "lora_embedding_" in name
    ]
    if moved:
        first_factors, embeddings = optimizer.param_groups[:2]
        _regrouping.Move(patch, optimizer, moved, first_factors, embeddings, named.values())
    return optimizer

from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

CREATE = "peft.optimizers.loraplus:create_loraplus_optimizer"
EMBEDDINGS_GROUP = 1

patch = Patch(
    "peft-loraplus-embedding",
    summary="LoRA+ ignores `loraplus_lr_embedding`",
    symptoms=[SILENT],
    cause="It asks whether a weight, not its layer, is an embedding, so that group stays empty.",
    fix="Moves each embedding's adapter into the group. Opt-in, because an earlier optimizer "
    "checkpoint is then refused, and the rate's default is only 1e-6.",
    affects=releases("peft", since="0.13", fixed="0.21"),
    links=["https://github.com/huggingface/peft/pull/3503"],
    default=False,
    unpatched="an embedding's adapter was trained at `lr`.",
    fingerprint=Fingerprint(CREATE, digests=["ba3268b97c09", "bec96d6e7d1a"]),
)


@patch.wrap(CREATE)
def fill_the_group(original: Original, model: Any, *args: Any, **kwargs: Any) -> Any:
    optimizer = original(model, *args, **kwargs)
    named = model.named_parameters()
    moved = {id(one): one for name, one in named if one.requires_grad and "lora_embedding_" in name}
    if moved:
        patch.trigger()
        for group in optimizer.param_groups:
            group["params"] = [one for one in group["params"] if id(one) not in moved]
        optimizer.param_groups[EMBEDDINGS_GROUP]["params"] += moved.values()
    return optimizer

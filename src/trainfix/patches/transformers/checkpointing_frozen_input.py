from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, RaisedElsewhere, Trait, common
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._checkpointed import trainable_weights
from trainfix.patches.transformers._library import NEWEST

patch = Patch(
    "transformers-checkpointing-frozen-input",
    summary="With gradient checkpointing, LoRA and any layer above frozen embeddings never train",
    symptoms=[SILENT, CRASH],
    cause="A reentrant checkpoint joins the graph only through an input that needs a gradient, and "
    "frozen embeddings give it none. If the head is frozen too, backward raises. From 5.0 "
    "it takes `use_reentrant=True` and a vision or audio tower.",
    fix="Makes an input need a gradient at the first checkpointed layer that has a trainable "
    "weight. That serves vision and audio towers too, and frozen layers stay out of the graph.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0")
    & releases("torch", since="2.0"),
    meets=common("LoRA with checkpointing", Trait.CHECKPOINTING),
    shows_as=[FindingKind.NO_GRADIENT],
    default_since="0.4.0",
    errors=[RaisedElsewhere("None of the inputs have requires_grad=True. Gradients will be None")],
    links=["https://github.com/huggingface/transformers/issues/42489"],
    unpatched="the checkpointed layers above frozen ones got no gradient.",
    limits="DistributedDataParallel refuses reentrant checkpoints while it looks for unused "
    "weights, so give Trainer `ddp_find_unused_parameters=False`. DeepSpeed's own checkpoint "
    "function is left alone, and so is torch before 2.0.",
    fingerprint=Fingerprint(
        "transformers.modeling_utils:PreTrainedModel.gradient_checkpointing_enable",
        digests=["0ec621a2deb2", "95dc092e2d01", "c47eecc6897d"],
    ),
)


# Old model files and remote code call torch directly, so this is the one place that all reach.
# It also leaves `checkpoint` itself alone, which torch.compile knows by identity.
@patch.wrap("torch.utils.checkpoint:CheckpointFunction.apply")
def join_the_graph(original: Original, cls: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    tensors = {
        at: argument for at, argument in enumerate(args) if isinstance(argument, torch.Tensor)
    }
    if torch.is_grad_enabled() and not any(tensor.requires_grad for tensor in tensors.values()):
        at = next((at for at, tensor in tensors.items() if tensor.is_floating_point()), None)
        if at is not None and next(trainable_weights(args[0]), None) is not None:
            joined = args[at].detach().requires_grad_()
            joined.register_hook(lambda _: patch.trigger())  # the output may yet be thrown away
            args = (*args[:at], joined, *args[at + 1 :])
    return original(cls, *args, **kwargs)

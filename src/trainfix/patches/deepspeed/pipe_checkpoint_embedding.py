from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import FindingKind, Traceback, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._pipeline import PIPE_MODULE

patch = Patch(
    "deepspeed-pipe-checkpoint-embedding",
    summary="Activation checkpointing cuts a pipeline's first layers off from the backward pass",
    symptoms=[SILENT, CRASH],
    cause="A reentrant checkpoint builds a graph only if one of its inputs requires a gradient. "
    "Token ids never do, and neither does the output of a frozen embedding.",
    fix="Runs such a block without a checkpoint. Its output then requires a gradient, so the "
    "later blocks keep theirs.",
    affects=releases("deepspeed", since="0.8.1", open_through=NEWEST, untested_since="0"),
    meets=rare("a pipeline with checkpointing", Trait.ZERO0 | Trait.ZERO1, Trait.PIPELINE),
    shows_as=[FindingKind.NO_GRADIENT],
    traceback=Traceback(through="runtime/pipe/"),
    default_since="0.4.0",
    errors=["element 0 of tensors does not require grad and does not have a grad_fn"],
    unpatched="the first layers of the pipeline got no gradient.",
    limits="That one block keeps its activations. A checkpoint function of your own is left alone.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/4274"],
    fingerprint=Fingerprint(f"{PIPE_MODULE}.forward", digests=["4cab2ee88cdf", "608667932c20"]),
)


@patch.wrap(f"{PIPE_MODULE}.forward")
def keep_the_graph_whole(original: Original, self: Any, forward_input: Any) -> Any:
    import torch.utils.checkpoint
    from deepspeed.runtime.activation_checkpointing import checkpointing

    checkpoint = self.activation_checkpoint_func
    reentrant = checkpoint in (checkpointing.checkpoint, torch.utils.checkpoint.checkpoint)
    at_risk = reentrant and self.activation_checkpoint_interval and torch.is_grad_enabled()
    if not at_risk:
        return original(self, forward_input)
    with override_attributes(self, activation_checkpoint_func=partial(_run_block, checkpoint)):
        return original(self, forward_input)


def _run_block(checkpoint: Original, block: Original, *inputs: Any) -> Any:
    if _any_requires_grad(inputs):
        return checkpoint(block, *inputs)
    outputs = block(*inputs)
    if _any_requires_grad(outputs if isinstance(outputs, (tuple, list)) else [outputs]):
        patch.trigger()
    return tuple(outputs) if isinstance(outputs, list) else outputs  # as a checkpoint does


def _any_requires_grad(values: Any) -> bool:
    return any(getattr(value, "requires_grad", False) for value in values)

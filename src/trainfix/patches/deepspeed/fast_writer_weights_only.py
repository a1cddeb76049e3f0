from __future__ import annotations

from trainfix.core.bug import Traceback, Trait, rare
from trainfix.core.declaration import CRASH, Fingerprint, Patch, releases
from trainfix.patches import _weights_only
from trainfix.patches.deepspeed._checkpoints import OWN_CLASSES, saved_by_deepspeed
from trainfix.patches.deepspeed._library import NEWEST

ENGINES = "deepspeed.runtime.checkpoint_engine"

patch = Patch(
    "deepspeed-fast-writer-weights-only",
    summary="With `checkpoint.writer` set, DeepSpeed cannot resume on torch 2.6 and later",
    symptoms=[CRASH],
    cause="The fast and the decoupled checkpoint engines load with a bare `torch.load`, which "
    "from 2.6 refuses the loss scaler and the other objects that DeepSpeed saves.",
    fix="Allows those classes, only inside these two engines' `load`. `weights_only` stays on.",
    affects=releases("deepspeed", since="0.17.1", open_through=NEWEST)
    & releases("torch", since="2.6"),
    meets=rare("a resume with checkpoint.writer", Trait.DEEPSPEED, Trait.WRITER),
    traceback=Traceback(
        loader=r"(fast|decoupled)_checkpoint_engine\.py", allows=r"(deepspeed|numpy)\."
    ),
    default_since="0.1.0",
    errors=[_weights_only.REFUSAL],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/8500"],
    limits=OWN_CLASSES,
    fingerprint=Fingerprint(
        f"{ENGINES}.fast_checkpoint_engine:FastCheckpointEngine.load", digests=["192577753952"]
    ),
)

_weights_only.allow(
    patch,
    saved_by_deepspeed,
    inside=[f"{ENGINES}.{kind}_checkpoint_engine:load" for kind in ("fast", "decoupled")],
)

from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

WRAPPER = "accelerate.optimizer:AcceleratedOptimizer"

patch = Patch(
    "accelerate-optimizer-train-eval",
    summary="Trainer's first step calls `train()` on an optimizer that has none",
    symptoms=[CRASH],
    cause="Trainer calls `train()` and `eval()` on optimizers that have them. accelerate's "
    "wrapper always does, and passes the call on unchecked.",
    fix="Passes the call on only to an optimizer that takes it, even from inside DeepSpeed's.",
    affects=releases("accelerate", since="0.30", fixed="0.34")
    & releases("transformers", since="4.45"),
    meets=common("any Trainer"),
    default_since="0.1.0",
    traceback=Traceback(
        through=r"accelerate/optimizer\.py|(Adam|SGD|Adafactor|Lion|Optim)\w*' object"
    ),
    errors=["object has no attribute 'train'", "object has no attribute 'eval'"],
    links=["https://github.com/huggingface/transformers/issues/33620"],
    fingerprint=Fingerprint(f"{WRAPPER}.train", digests=["7df3748b212a"]),
)


@patch.wrap(f"{WRAPPER}.train")
def train_if_able(original: Original, self: Any) -> Any:
    return original(self) if hasattr(self.optimizer, "train") else _ask_within(self, "train")


@patch.wrap(f"{WRAPPER}.eval")
def eval_if_able(original: Original, self: Any) -> Any:
    return original(self) if hasattr(self.optimizer, "eval") else _ask_within(self, "eval")


def _ask_within(wrapper: Any, mode: str) -> Any:
    """A schedule-free optimizer must hear of the switch, and DeepSpeed's may be holding one."""
    patch.trigger()
    innermost = getattr(wrapper.optimizer, "optimizer", None)
    return getattr(innermost, mode)() if hasattr(innermost, mode) else None

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.accelerate import _no_sync
from trainfix.patches.accelerate._no_sync import NO_SYNC

patch = Patch(
    "accelerate-deepspeed-no-sync",
    summary="Gradient accumulation crashes with DeepSpeed 0.16 and later",
    symptoms=[CRASH],
    cause="`accumulate`, and Trainer 4.46.2 to 4.47.0, enter the model's `no_sync`. DeepSpeed's "
    "refuses ZeRO-2 and ZeRO-3, and the `step` that accelerate before 1.8 takes inside it.",
    fix="Leaves accumulation to an engine that is configured for it, as before 0.16.",
    affects=releases("accelerate", since="0.10", fixed="1.9")
    & releases("deepspeed", since="0.16.0"),
    meets=common("DeepSpeed with accumulation", Trait.DEEPSPEED),
    default_since="0.1.0",
    errors=[
        "no_sync context manager is incompatible with gradient partitioning",
        "It is illegal to call Engine.step() inside no_sync context manager",
    ],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/6793"],
    needs=[
        "accelerate-no-sync-loss-scale",
        "deepspeed-accumulation-scaling",
        "deepspeed-offload-accumulation",
        "deepspeed-zero2-accumulation",
        "transformers-deepspeed-loss-scale",
    ],
    limits="The error stays for `engine.no_sync()`, and for `accelerator.no_sync` on an engine "
    "with `gradient_accumulation_steps` of 1, which would step at every micro-batch. Before "
    "accelerate 1.8 it also stays where your loop's steps are of another length than that option. "
    "Set the option and use `accumulate`.",
    fingerprint=Fingerprint(NO_SYNC, digests=["4880054321ee", "045b94062686", "ce0d0afd0cb9"]),
)


@patch.wrap(NO_SYNC)
def leave_it_to_the_engine(original: Original, self: Any, model: Any) -> Any:
    if _no_sync.accumulates_by_itself(self, model) and (
        model.zero_optimization_partition_gradients() or _no_sync.steps_after_every_backward()
    ):
        patch.trigger()
        by_hand = _no_sync.called_by_hand(self)
        return _no_sync.accumulating(self, model, by_hand, partial(original, self, model))
    return original(self, model)

from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.accelerate._no_sync import NO_SYNC, accumulates_by_itself

patch = Patch(
    "accelerate-no-sync-loss-scale",
    summary="`accumulate` under ZeRO-0 and ZeRO-1 gives all but the last micro-batch full weight",
    symptoms=[SILENT],
    cause="accelerate leaves it to DeepSpeed to divide the loss by the accumulation steps. Inside "
    "`no_sync`, which `accumulate` enters, DeepSpeed does not.",
    fix="Stays out of `no_sync`. The engine reduces only at the last micro-batch anyway.",
    affects=releases("accelerate", since="1.8")
    & releases("deepspeed", since="0.16.0", fixed="0.18.3"),
    unpatched="the gradients of every micro-batch but the last were too large, by a factor of "
    "the accumulation steps.",
    needs=["transformers-deepspeed-loss-scale"],
    fingerprint=Fingerprint(
        "deepspeed.runtime.engine:DeepSpeedEngine.backward",
        "deepspeed.runtime.engine:DeepSpeedEngine._backward_prologue",
        digests=["f479d80467ac", "9f3f28cac057", "45c27a1c0140", "55d43ca82824", "180278d9ae5d"],
    ),
)


@patch.wrap(NO_SYNC)
def keep_the_scaling(original: Original, self: Any, model: Any) -> Any:
    if accumulates_by_itself(self, model) and not model.zero_optimization_partition_gradients():
        patch.trigger()
        return contextlib.nullcontext()
    return original(self, model)

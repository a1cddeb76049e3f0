from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.accelerate import _no_sync
from trainfix.patches.accelerate._no_sync import NO_SYNC

patch = Patch(
    "accelerate-no-sync-loss-scale",
    summary="`accumulate` under ZeRO-0 and ZeRO-1 gives all but the last micro-batch full weight",
    symptoms=[SILENT],
    cause="accelerate leaves it to DeepSpeed to divide the loss by the accumulation steps. Inside "
    "`no_sync`, which `accumulate` enters, DeepSpeed does not.",
    fix="Stays out of `no_sync`. The engine reduces only at the last micro-batch anyway. Inside "
    "an `accelerator.no_sync` of your own, under any stage, it keeps the engine from stepping.",
    affects=releases("accelerate", since="1.8")
    & releases("deepspeed", since="0.16.0", fixed="0.18.3"),
    meets=occasional(
        "accumulate() under ZeRO-0 or ZeRO-1", Trait.ZERO0 | Trait.ZERO1, Trait.ACCUMULATION
    ),
    shows_as=[FindingKind.ENGINE_WEIGHT, FindingKind.UNDIVIDED],
    default_since="0.1.0",
    unpatched="the gradients of every micro-batch but the last were too large, by a factor of "
    "the accumulation steps; or ZeRO-2 or ZeRO-3 took a step inside `no_sync`.",
    limits="Outside `no_sync` and `accumulate`, each `accelerator.backward` takes a step, as it "
    "does without the patch.",
    needs=["transformers-deepspeed-loss-scale"],
    fingerprint=Fingerprint(
        "deepspeed.runtime.engine:DeepSpeedEngine.backward",
        "deepspeed.runtime.engine:DeepSpeedEngine._backward_prologue",
        digests=["f479d80467ac", "9f3f28cac057", "45c27a1c0140", "55d43ca82824", "180278d9ae5d"],
    ),
)
IGNORES_NO_SYNC_FROM_ZERO_2 = releases(
    "accelerate",
    since=Edge("1.9", "accelerate.accelerator:Accelerator.no_sync", text="zero_stage < 2"),
)
patch.asks(IGNORES_NO_SYNC_FROM_ZERO_2)


@patch.wrap(NO_SYNC)
def keep_the_scaling(original: Original, self: Any, model: Any) -> Any:
    if not _no_sync.accumulates_by_itself(self, model):
        return original(self, model)
    by_hand = _no_sync.called_by_hand(self)
    partitions = model.zero_optimization_partition_gradients()
    if partitions and not (by_hand and IGNORES_NO_SYNC_FROM_ZERO_2.covers_installed()):
        return original(self, model)

    def notice(divides: bool) -> None:
        if self.sync_gradients:  # it would have stepped, which ZeRO-0 and ZeRO-1 refuse
            patch.trigger(changed_result=partitions)
        elif divides:
            patch.trigger()

    return _no_sync.accumulating(self, model, by_hand, partial(original, self, model), notice)

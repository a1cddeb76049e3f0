from __future__ import annotations

from typing import Any

from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE, ZERO_1_AND_2

patch = Patch(
    "deepspeed-frozen-param-group",
    summary="ZeRO-1 and ZeRO-2 crash on a parameter group that is all frozen",
    symptoms=[CRASH],
    cause="Each group's trainable parameters are flattened into one tensor, and there are none. "
    "From 0.8.0 to 0.11.0, ZeRO-3 does the same.",
    fix="Removes the group, as DeepSpeed removes an empty one. Schedulers go on seeing it.",
    affects=releases("deepspeed", since="0.6.1", open_through="0.20.3", untested_since="0"),
    errors=["list index out of range", "expected a non-empty list of Tensors"],
    limits="Unfreezing the group later does not train it: ZeRO fixes its parameters at the start. "
    "To load the checkpoint without trainfix, leave frozen parameters out of their groups.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/4055"],
    needs=["deepspeed-empty-param-group"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.__init__", digests=["1e28f751dbe6", "56ebdf8b5740", "50cae36b60da"]
    ),
)
ZERO_3_CRASHES_TOO = releases("deepspeed", since="0.8.0", fixed="0.11.1")


@patch.wrap(f"{ENGINE}._configure_bf16_optimizer", when=releases("deepspeed", since="0.6.3"))
@patch.wrap(f"{ENGINE}._configure_zero_optimizer")
def remove_frozen_groups(original: Original, self: Any, optimizer: Any) -> Any:
    crashes = self.zero_optimization_stage() < 3 or ZERO_3_CRASHES_TOO.covers_installed()
    if optimizer is not None and crashes:
        groups = optimizer.param_groups
        live = [group for group in groups if any(one.requires_grad for one in group["params"])]
        if 0 < len(live) < len(groups):
            patch.trigger()
            groups[:] = live
    return original(self, optimizer)

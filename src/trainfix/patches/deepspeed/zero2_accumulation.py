from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2

EPILOGUE = f"{ZERO_1_AND_2}.independent_gradient_partition_epilogue"

patch = Patch(
    "deepspeed-zero2-accumulation",
    summary="ZeRO-2 with gradient accumulation trains on the last micro-batch of each step only",
    symptoms=[SILENT],
    cause="Gradients are summed in `all_grad_tensors`, but whether a sum has begun is read from "
    "`averaged_gradients`, which stays empty until the last micro-batch. So each micro-batch "
    "replaces the one before.",
    fix="Shows the running sum under both names while a micro-batch is added to it.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.3"),
    unpatched="ZeRO-2 discarded every micro-batch of a step but the last.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7718"],
    fingerprint=Fingerprint(EPILOGUE, digests=["c8bf19e806cc"]),
)


@patch.wrap(EPILOGUE)
def add_to_the_running_sum(original: Original, self: Any) -> None:
    begun = {
        group: total
        for group, total in self.all_grad_tensors.items()
        if total is not None and self.averaged_gradients.get(group) is None
    }
    if begun:
        patch.trigger()
    self.averaged_gradients.update(begun)
    original(self)
    for group, total in begun.items():
        if self.averaged_gradients[group] is total:  # the last micro-batch replaces it
            self.averaged_gradients[group] = None

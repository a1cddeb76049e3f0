from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import wrap_optimizer

patch = Patch(
    "deepspeed-zero1-offload-wrong",
    summary="ZeRO-1 with optimizer offload trains wrong weights",
    symptoms=[SILENT, CRASH],
    cause="The reduced gradients never reach the offloaded optimizer. Later releases send it "
    "those of other ranks' weights too, and crash.",
    fix="Sends it this rank's gradients, as ZeRO-2 does.",
    affects=releases("deepspeed", since="0.4.5", fixed="0.6.1"),
    meets=occasional("ZeRO-1 with optimizer offload", Trait.ZERO1, Trait.OFFLOAD),
    shows_as=WRONG_GRADIENT,
    default_since="0.4.0",
    errors=["in set_norm_for_param_grad_in_gpu", "in async_accumulate_grad_in_cpu_via_gpu"],
    unpatched="the offloaded optimizer stepped without the gradients.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/1841"],
    fingerprint=Fingerprint(
        f"{OLD_ZERO_2}.reduce_ipg_grads",
        f"{ZERO_1_AND_2}.reduce_ipg_grads",
        digests=["64a354bc3781", "68f57e480fd8"],
    ),
)


@wrap_optimizer(patch, "reduce_ipg_grads")
def send_as_zero2_does(original: Original, self: Any) -> Any:
    if self.partition_gradients or not self.cpu_offload:
        return original(self)
    patch.trigger()
    # ZeRO-1 reduces once a step, so the gradients are sums already.
    with override_attributes(self, partition_gradients=True, gradient_accumulation_steps=1):
        return original(self)

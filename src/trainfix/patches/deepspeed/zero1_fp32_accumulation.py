from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import has_peers, sums_apart

patch = Patch(
    "deepspeed-zero1-fp32-accumulation",
    summary="ZeRO-1 with float32 accumulation, offloaded or in fp16, never averages over the ranks",
    symptoms=[SILENT, CRASH],
    cause="What is reduced is a half-precision copy of the float32 sum, and the step reads the "
    "sum. Before 0.16.5, `overlap_comm` also reduces it before the last micro-batch is added.",
    fix="Completes the sum and replaces it with that copy, just before it is reduced.",
    affects=releases("deepspeed", since="0.10.1", fixed="0.19.8"),
    meets=rare("ZeRO-1 with float32 accumulation", Trait.ZERO1, Trait.FP32_SUM),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    errors=["'NoneType' object has no attribute 'view'"],
    unpatched="each rank stepped its share of the weights with its own gradients only.",
    needs=["deepspeed-zero-repeated-backward"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.get_gradient_for_reduction", digests=["d45924f51b08", "9225b8bc201e"]
    ),
)


@patch.wrap(
    f"{ZERO_1_AND_2}.reduce_ready_partitions_and_remove_grads",
    when=releases("deepspeed", fixed=Edge("0.16.5", f"{ZERO_1_AND_2}.process_gradients")),
)
def add_the_last_micro_batch(original: Original, self: Any, param: Any, i: int) -> None:
    if sums_apart(self) and param.grad is not None:
        if self.is_gradient_accumulation_boundary and (self.cpu_offload or has_peers(self)):
            patch.trigger()
        latest, param.grad = param.grad.to(self.gradient_accumulation_dtype), None
        param.grad_accum = latest if param.grad_accum is None else param.grad_accum.add_(latest)
    original(self, param, i)


@patch.wrap(f"{ZERO_1_AND_2}.get_gradient_for_reduction")
def keep_the_copy(original: Original, self: Any, param: Any) -> Any:
    gradient = original(self, param)
    if gradient is param.grad:  # the usual case, twice for each parameter, so it comes first
        return gradient
    if sums_apart(self) and gradient is not param.grad_accum and has_peers(self):
        patch.trigger()
        param.grad_accum = gradient
    return gradient

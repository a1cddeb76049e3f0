from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE
from trainfix.patches.deepspeed._zero import has_peers

patch = Patch(
    "deepspeed-bf16-last-microbatch",
    summary="ZeRO-1 with bf16 and float32 accumulation does not average a step's last micro-batch",
    symptoms=[SILENT],
    cause="The float32 sums are averaged over the ranks before the last micro-batch is added to "
    "them. Without accumulation that is the whole gradient.",
    fix="Adds the micro-batch first.",
    affects=releases("deepspeed", since="0.18.5", fixed="0.19.0"),
    meets=rare(
        "ZeRO-1, bf16, float32 accumulation",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUM,
    ),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    unpatched="each rank stepped its share of the weights with its own last micro-batch only.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7985"],
    fingerprint=Fingerprint(
        f"{ENGINE}._backward_epilogue",
        f"{ENGINE}._do_optimizer_sanity_check",
        digests=["aaf5c88ff836"],
    ),
)


@patch.wrap(f"{ENGINE}._backward_epilogue")
def add_before_averaging(original: Original, self: Any) -> None:
    """A loop that calls `allreduce_gradients` itself does so after the micro-batch is added."""
    from deepspeed.runtime.bf16_optimizer import BF16_Optimizer

    optimizer = self.optimizer
    adds_late = isinstance(optimizer, BF16_Optimizer) and not optimizer.immediate_grad_update
    averages = adds_late and self.enable_backward_allreduce and not self.inside_no_sync_ctxt
    if averages and self.is_gradient_accumulation_boundary() and has_peers(optimizer):
        patch.trigger()
        optimizer.update_hp_grads(clear_lp_grads=True)  # DeepSpeed's own call then adds zeros
    original(self)

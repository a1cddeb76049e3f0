from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-pipe-undivided-loss",
    summary="A pipeline sums its micro-batches' gradients where it should average them",
    symptoms=[SILENT],
    cause="The engine divides the loss only if it also reduces the gradients after the pass. A "
    "pipeline reduces them itself, once a step.",
    fix="Divides the loss by the number of micro-batches, as the releases before and after do.",
    affects=releases("deepspeed", since="0.16.0", fixed="0.18.3"),
    meets=rare("a pipeline with micro-batches", Trait.ZERO0 | Trait.ZERO1, Trait.PIPELINE),
    shows_as=[FindingKind.ENGINE_WEIGHT, FindingKind.UNDIVIDED],
    default_since="0.4.0",
    unpatched="a pipeline's gradients were too large by the number of micro-batches.",
    limits="Turn it off if your `loss_fn` divides by that number to make up for this.",
    fingerprint=Fingerprint(
        f"{ENGINE}.backward",
        f"{ENGINE}._backward_prologue",
        digests=["f479d80467ac", "180278d9ae5d"],
    ),
)


@patch.wrap(f"{ENGINE}.backward")
def divide_the_loss(original: Original, self: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    count = self.gradient_accumulation_steps() if self.pipeline_parallelism else 1
    # A subclass that turns `scale_wrt_gas` off divides the loss itself.
    wanted = kwargs.get("scale_wrt_gas", True) if self.scale_wrt_gas is None else self.scale_wrt_gas
    if count > 1 and wanted and not self.enable_backward_allreduce:
        patch.trigger()
        loss = loss.float() / count
    return original(self, loss, *args, **kwargs)

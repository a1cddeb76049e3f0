from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import TrainfixError
from trainfix.patches.deepspeed._targets import ENGINE

REDUCE = f"{ENGINE}.buffered_allreduce_fallback"

patch = Patch(
    "deepspeed-bf16-unreduced-grads",
    summary="bf16 with float32 accumulation, under ZeRO-0 or ZeRO-1, never averages over the ranks",
    symptoms=[SILENT],
    cause="The engine reduces the bf16 gradients, and the optimizer steps with float32 sums that "
    "it took before that. Only the pipeline engine reduces the sums.",
    fix="Reduces the sums, as the pipeline engine does.",
    affects=releases("deepspeed", since="0.7.6", fixed="0.13.3", untested_since="0.6.2"),
    meets=occasional(
        "ZeRO-0 or 1, bf16, float32 accumulation",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.BF16,
        Trait.ZERO0 | Trait.FP32_SUM,
        Trait.RANKS,
    ),
    shows_as=WRONG_GRADIENT,
    default_since="0.2.0",
    unpatched="each rank stepped its share of the weights with its own gradients only.",
    limits="These releases cannot reduce the sums of a mixture of experts, so the patch raises an "
    "error for one. Use ZeRO-2.",
    fingerprint=Fingerprint(
        f"{ENGINE}.allreduce_gradients", digests=["dda46dcc9cbc", "b239388ea6ce"]
    ),
)


@patch.wrap(REDUCE)
def reduce_the_sums(
    original: Original, self: Any, grads: Any = None, *args: Any, **kwargs: Any
) -> None:
    keeps_sums = hasattr(self.optimizer, "get_grads_for_reduction")
    if grads is None and keeps_sums and self.dp_world_size > 1:
        if self.has_moe_layers:
            raise TrainfixError(
                "This DeepSpeed would not average a mixture of experts' gradients over the ranks, "
                "with bf16 and float32 accumulation. Use ZeRO-2, with no `grad_accum_dtype`."
            )
        patch.trigger()
        grads = self.optimizer.get_grads_for_reduction()
    original(self, grads, *args, **kwargs)

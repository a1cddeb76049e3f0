from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._targets import ZERO_3

METHOD = "reduce_independent_p_g_buckets_and_remove_grads"
OLD_ADD = f"deepspeed.runtime.zero.stage3:FP16_DeepSpeedZeroOptimizer_Stage3.{METHOD}"
ADD = f"{ZERO_3}.{METHOD}"
ZERO_3_RENAMED = Edge("0.5.9", ZERO_3)

patch = Patch(
    "deepspeed-zero3-inexact-update",
    summary="ZeRO-3 overwrites reduced gradients with those of the next bucket",
    symptoms=[SILENT],
    cause="A bucket's gradients are taken out of the contiguous buffer only when the next bucket "
    "is full. Without `overlap_comm` there is one buffer, which that bucket has filled by then.",
    fix="Takes them out before the buffer is used again.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.6.0", untested_since="0.3.12"),
    meets=occasional("ZeRO-3 without overlap_comm", Trait.ZERO3),
    shows_as=[FindingKind.DIFFERS, FindingKind.LOST],
    default_since="0.4.0",
    unpatched="layers were stepped with the gradients of other layers.",
    fingerprint=Fingerprint(OLD_ADD, ADD, digests=["93be6b7e81cc", "6ae974bb6fd7", "95818a094391"]),
)


@patch.wrap(OLD_ADD, when=releases("deepspeed", fixed=ZERO_3_RENAMED))
@patch.wrap(ADD, when=releases("deepspeed", since=ZERO_3_RENAMED))
def empty_the_buffer_first(original: Original, self: Any, param: Any, i: int) -> Any:
    import torch

    room = self.reduce_bucket_size
    starts_a_bucket = param.ds_numel <= room < self.elements_in_ipg_bucket + param.ds_numel
    overwrites = starts_a_bucket and self.contiguous_gradients and not self.overlap_comm
    if overwrites and any(held.ds_numel <= room for _, held, _ in self.params_in_ipg_bucket):
        patch.trigger()
        self.reduce_ipg_grads()
        self.partition_previous_reduced_grads()
        torch.cuda.current_stream().wait_stream(self.copy_grad_stream)
    return original(self, param, i)

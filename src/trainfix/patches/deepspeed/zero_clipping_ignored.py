from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_1_AND_2

patch = Patch(
    "deepspeed-zero-clipping-ignored",
    summary="ZeRO-1 and ZeRO-2 ignore gradient_clipping in bf16 and float32",
    symptoms=[SILENT],
    cause="Gradients are clipped while their loss scale is removed, and that is done only in fp16.",
    fix="Takes the norm and clips, as the releases before and after do.",
    affects=releases("deepspeed", since="0.9.2", fixed="0.10.0"),
    meets=common("ZeRO-1 or 2, clipping, not fp16", Trait.ZERO12, Trait.BF16 | Trait.FP32),
    shows_as=[FindingKind.CLIPPING],
    default_since="0.2.0",
    unpatched="gradients were not clipped, though the config asked for it.",
    fingerprint=Fingerprint(f"{ZERO_1_AND_2}.step", digests=["3e490f67b5e4"]),
)

# For each optimizer whose step is to be clipped, the norm of all its gradients.
_norms: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ZERO_1_AND_2}._update_scale")
def take_the_norm(original: Original, self: Any, has_overflow: bool = False) -> None:
    """A step calls this once its gradients are complete, and before it frees any."""
    import torch

    original(self, has_overflow)
    _norms.pop(self, None)
    if self.clip_grad > 0 and self.dtype != torch.float16 and not has_overflow:
        norm = self.scaled_global_norm()
        self._global_grad_norm = norm / self.loss_scale
        if self._global_grad_norm > self.clip_grad:
            patch.trigger()
            _norms[self] = norm


@patch.wrap(f"{ZERO_1_AND_2}._optimizer_step")
def clip_first(original: Original, self: Any, group_no: int) -> None:
    if self in _norms:
        gradient = self.single_partition_of_fp32_groups[group_no].grad
        self.unscale_and_clip_grads([gradient], _norms[self])
    original(self, group_no)

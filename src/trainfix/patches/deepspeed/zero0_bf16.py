from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.deepspeed._half import borrows_fp16_optimizer
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-zero0-bf16",
    summary="bf16 without ZeRO never clears its gradients, and divides them by 65536",
    symptoms=[SILENT],
    cause="This set-up borrows fp16's optimizer. The engine leaves clearing to it, which it does "
    "not do. It also undoes fp16's loss scale, which from 0.18.3 nothing has applied. "
    "On 0.18.3 and 0.18.4 that also strikes ZeRO-1 with float32 accumulation.",
    fix="Fixes the loss scale at 1, and clears the gradients after each step.",
    affects=releases("deepspeed", since="0.17.6", fixed="0.18.6"),
    meets=occasional(
        "bf16 without ZeRO", Trait.ZERO0 | Trait.ZERO1, Trait.BF16, Trait.ZERO0 | Trait.FP32_SUM
    ),
    shows_as=[*WRONG_GRADIENT, FindingKind.ENGINE_WEIGHT],
    default_since="0.1.0",
    unpatched="each step used the sum of all gradients so far, from 0.18.3 divided by 65536.",
    links=["https://github.com/deepspeedai/DeepSpeed/issues/7837"],
    fingerprint=Fingerprint(
        f"{ENGINE}._take_model_step",
        f"{ENGINE}._configure_fp16_optimizer",
        digests=["ff29af5411e5", "e2da79547ccf"],
    ),
)


_were_scaling: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers; FusedAdam's is not
_baits: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by engine: a weight
_uncleared: weakref.WeakKeyDictionary[Any, tuple[Any, Any]] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ENGINE}._configure_fp16_optimizer")
def scale_by_one(original: Original, self: Any, optimizer: Any, low_precision_dtype: Any) -> Any:
    wrapped = original(self, optimizer, low_precision_dtype)
    if self.bfloat16_enabled():
        _stop_scaling(wrapped)
    return wrapped


@patch.wrap(
    f"{ENGINE}._backward_epilogue",
    when=releases("deepspeed", since=Edge("0.18.3", f"{ENGINE}._backward_post_hook")),
)
def notice_the_missing_scale(original: Original, self: Any) -> None:
    if borrows_fp16_optimizer(self):
        _stop_scaling(self.optimizer)  # the engine may be older than the patch
        if self.optimizer in _were_scaling:
            patch.trigger()
    original(self)


@patch.wrap(f"{ENGINE}._take_model_step")
def clear_gradients(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    weight, gradient = _uncleared.pop(self, (None, None))
    if weight is not None and weight.grad is gradient:  # else the loop has cleared since
        patch.trigger()
    original(self, *args, **kwargs)
    if borrows_fp16_optimizer(self) and not self.zero_optimization():
        used = [
            weight
            for group in self.optimizer.fp16_groups
            for weight in group
            if weight.grad is not None
        ]
        for weight in used:  # the loop may hold the old gradient, or zero this one in place
            weight.grad = weight.new_zeros(weight.shape)
        if used:
            _baits[self] = bait = min(used, key=lambda weight: weight.numel() or float("inf"))
            bait.grad.fill_(-0.0)


@patch.wrap(f"{ENGINE}.backward")
def notice_uncleared_gradients(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """However a loop clears its gradients, it takes the sign off the zeros left as a bait."""
    bait = _baits.pop(self, None)
    if bait is not None:
        if not patch.triggered and bait.grad is not None and bait.grad.signbit().all():
            _uncleared[self] = bait, bait.grad
        for weight in self.module.parameters():
            if not weight.requires_grad:  # it may have been frozen since
                weight.grad = None
    return original(self, *args, **kwargs)


@patch.wrap(f"{ENGINE}.load_checkpoint")
def ignore_the_saved_scale(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    loaded = original(self, *args, **kwargs)
    if borrows_fp16_optimizer(self):
        _stop_scaling(self.optimizer)
    return loaded


def _stop_scaling(optimizer: Any) -> None:
    if optimizer.cur_scale != 1:
        _were_scaling.add(optimizer)
    optimizer.dynamic_loss_scale, optimizer.cur_scale = False, 1.0

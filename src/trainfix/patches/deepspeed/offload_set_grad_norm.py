from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _device, _offload
from trainfix.patches.deepspeed._accounts import FRAGMENTS
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE, ZERO_1_AND_2

patch = Patch(
    "deepspeed-offload-set-grad-norm",
    summary="With optimizer offload, a gradient that was set by hand is clipped by its old norm",
    symptoms=[SILENT],
    cause="Each gradient's norm is noted on its way to the host. `safe_set_full_grad` and "
    "`safe_set_local_grad` replace the gradient, and not the note.",
    fix="Notes the new norm.",
    affects=releases("deepspeed", since="0.15.3", open_through=NEWEST),
    meets=rare("offload, gradients set by hand", Trait.ZERO, Trait.OFFLOAD),
    default_since="0.6.0",
    unpatched="gradients that the script had set were clipped by the norm that they had before.",
    limits="An optimizer on NVMe is left alone.",
    fingerprint=Fingerprint(f"{FRAGMENTS}:safe_set_full_grad", digests=["1a35d4515271"]),
)
_offloading: weakref.WeakSet[Any] = weakref.WeakSet()  # ZeRO-1 and ZeRO-2 optimizers
# For each optimizer that has new norms in this step: its own share's norm before them.
_stale_norms: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ZERO_1_AND_2}.independent_gradient_partition_epilogue")
def note_the_optimizer(original: Original, self: Any) -> None:
    """On older releases a parameter does not know its own."""
    original(self)
    if _offload.offloads(self) and self.clip_grad > 0:
        _offloading.add(self)


@patch.wrap(f"{FRAGMENTS}:safe_set_full_grad")
@patch.wrap(f"{FRAGMENTS}:safe_set_local_grad")
def note_the_new_norm(original: Original, param: Any, value: Any) -> Any:
    optimizer = _clipping_owner(param)
    if optimizer is None:
        return original(param, value)
    before = _norm(optimizer, param)
    result = original(param, value)
    after, norms = _norm(optimizer, param), optimizer.norm_for_param_grads
    if after != before:
        if optimizer not in _stale_norms:
            _stale_norms[optimizer] = sum(float(norm) ** 2 for norm in norms.values()) ** 0.5
        noted = norms.get(optimizer.get_param_id(param), next(iter(norms.values()), after))
        norms[optimizer.get_param_id(param)] = after.to(getattr(noted, "device", after.device))
    return result


@patch.wrap(f"{ENGINE}._take_model_step")
def notice_the_clipping(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    optimizer = self.optimizer
    stale = _stale_norms.pop(optimizer, None) if _stale_norms else None
    if stale is None:
        return original(self, *args, **kwargs)
    stale /= optimizer.loss_scale
    result = original(self, *args, **kwargs)
    if not optimizer.overflow and max(stale, optimizer._global_grad_norm) > optimizer.clip_grad:
        patch.trigger()
    return result


def _clipping_owner(param: Any) -> Any:
    """The optimizer that holds a share of this parameter's gradient on the host, and clips."""
    if not param.requires_grad or param.grad is not None:
        return None
    zero3 = getattr(param, "_z3_optimizer", None)
    if zero3 is not None:
        on_host = zero3.offload_optimizer and not zero3.swap_optimizer
        return zero3 if on_host and zero3.clip_grad > 0 else None
    holding = (
        optimizer
        for optimizer in _offloading
        if optimizer.param_id.get(id(param)) in optimizer.grad_position
    )
    return next(holding, None)


def _norm(optimizer: Any, param: Any) -> Any:
    _device.synchronize()  # copies to the host do not block
    if hasattr(param, "_z3_optimizer"):
        return optimizer.get_local_fp32_grad_for_param(param).double().norm(2)
    return _offload.published_share(optimizer, optimizer.get_param_id(param)).double().norm(2)

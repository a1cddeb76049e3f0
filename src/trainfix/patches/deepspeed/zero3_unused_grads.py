from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import ZERO_3
from trainfix.patches.deepspeed._zero import pretending

OLD_PARTITION = "_DeepSpeedZeroOptimizer_Stage3__partition_grads"

patch = Patch(
    "deepspeed-zero3-unused-grads",
    summary="ZeRO-3 steps a skipped layer with an old gradient",
    symptoms=[SILENT],
    cause="Gradient buffers are never cleared: a step's first micro-batch is trusted to overwrite "
    "them all, and with offload its last one to send them all to the optimizer. From 0.18.5 "
    "micro-batches are counted by forward calls, so a second backward call overwrites the first.",
    fix="Keeps track of which parameters have a gradient in this step. It clears the buffers of "
    "the others, and with offload sends whatever the last micro-batch did not.",
    affects=releases("deepspeed", since="0.6.4", fixed="0.20.2", untested_since="0.3.12"),
    unpatched="ZeRO-3 stepped some layers with an old gradient, or with part of this step's.",
    fingerprint=Fingerprint(
        f"{ZERO_3}.partition_grads",
        f"{ZERO_3}.__partition_grads",
        digests=["c9de309fe913", "f8295defd6c4", "7f76da30e4b5"],
    ),
)


class Buffers:
    """The parameters whose gradient buffer is in use, by `ds_id`."""

    def __init__(self) -> None:
        self.fresh: dict[int, Any] = {}  # written in this step
        self.stale: dict[int, Any] = {}  # still holding an earlier step's gradient


_buffers: weakref.WeakKeyDictionary[Any, Buffers] = weakref.WeakKeyDictionary()


@patch.wrap(f"{ZERO_3}.partition_grads", when=releases("deepspeed", since="0.9.2"))
@patch.wrap(f"{ZERO_3}.{OLD_PARTITION}", when=releases("deepspeed", fixed="0.9.2"))
def sum_for_each_parameter(
    original: Original, self: Any, params_to_release: list[Any], grad_partitions: list[Any]
) -> Any:
    buffers = _buffers.get(self) or _buffers.setdefault(self, Buffers())
    arrived = {param.ds_id: param for param in params_to_release}
    overwrites = self.micro_step_id == 0
    if overwrites and not buffers.fresh.keys().isdisjoint(arrived):
        patch.trigger()
        overwrites = False
    for ds_id in arrived:
        if buffers.stale.pop(ds_id, None) is not None and not overwrites:
            patch.trigger()
            _buffer(self, ds_id).zero_()
    buffers.fresh.update(arrived)
    if overwrites or self.micro_step_id:
        return original(self, params_to_release, grad_partitions)
    with pretending(self, micro_step_id=1):
        return original(self, params_to_release, grad_partitions)


@patch.wrap(f"{ZERO_3}.step")
def settle_unused_parameters(original: Original, self: Any, closure: Any = None) -> Any:
    buffers = _buffers.get(self)
    if buffers is None:
        return original(self, closure)
    used, unused = dict(buffers.fresh), dict(buffers.stale)
    for ds_id in unused:
        patch.trigger()
        _buffer(self, ds_id).zero_()
    if self.offload_optimizer:
        for param in (*unused.values(), *used.values()):
            if self.get_param_id(param) not in self.norm_for_param_grads:
                _send_to_optimizer(self, param)
    buffers.stale, buffers.fresh = used, {}
    return original(self, closure)


@patch.wrap(f"{ZERO_3}.zero_grad")
def discard_this_steps_gradients(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    buffers = _buffers.get(self)
    if buffers is not None and buffers.fresh:
        buffers.stale.update(buffers.fresh)
        buffers.fresh.clear()
        if self.offload_optimizer:
            self.reset_cpu_buffers()
    original(self, *args, **kwargs)


def _buffer(optimizer: Any, ds_id: int) -> Any:
    return optimizer._DeepSpeedZeroOptimizer_Stage3__param_id_to_grad_partition[ds_id]


def _send_to_optimizer(optimizer: Any, param: Any) -> None:
    """Add zeros as the last micro-batch would have, so that DeepSpeed does the sending."""
    import torch
    from deepspeed.runtime.zero.stage3 import DeepSpeedZeroOptimizer_Stage3

    share = param.ds_tensor.ds_numel
    if share * torch.distributed.get_rank(param.ds_process_group) >= param.ds_numel:
        return  # this rank holds only padding
    patch.trigger()
    param.grad = param.new_empty(param.shape)  # released by the call
    with pretending(optimizer, micro_step_id=1):
        methods = vars(DeepSpeedZeroOptimizer_Stage3)  # not a subclass's: MiCS adds a collective
        partition = methods.get(OLD_PARTITION) or methods["partition_grads"]
        partition(optimizer, [param], [param.new_zeros(share)])

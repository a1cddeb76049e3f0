from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _device, _offload
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import at_boundary, sums_in_own_buffer, wrap_optimizer

patch = Patch(
    "deepspeed-offload-unused-grads",
    summary="ZeRO-1 and ZeRO-2 with optimizer offload step a skipped layer with an old gradient",
    symptoms=[SILENT],
    cause="The optimizer's gradient is overwritten only for the parameters that a step's last "
    "micro-batch used. The others keep an earlier step's, and what they gathered in this one is "
    "lost.",
    fix="When the last micro-batch ends, gives each such parameter the sum of its micro-batches, "
    "or zeros.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.20.2", untested_since="0.3.0"),
    meets=occasional("ZeRO-1 or 2, offload, a skipped layer", Trait.ZERO12, Trait.OFFLOAD),
    shows_as=[FindingKind.OLD, FindingKind.DIFFERS],
    default_since="0.1.0",
    unpatched="a layer that a step's last micro-batch skipped was stepped with an old gradient.",
    needs=["deepspeed-offload-accumulation"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.reset_cpu_buffers",
        f"{ZERO_1_AND_2}.copy_grads_in_partition",
        f"{OLD_ZERO_2}.copy_grads_in_partition",
        digests=["3aacf15f5edc", "ca6f03bc8906", "ac0641c70a35"],
    ),
)


@wrap_optimizer(patch, "independent_gradient_partition_epilogue")
def publish_every_gradient(original: Original, self: Any) -> None:
    """Before the loop can read or replace them."""
    if _offload.offloads(self):
        _offload.accounts.open(self)  # also in a pass that reaches none of this rank's weights
    original(self)
    if at_boundary(self):
        _settle(self)


@wrap_optimizer(patch, "step")
def publish_for_an_unannounced_step(original: Original, self: Any, closure: Any = None) -> Any:
    _settle(self)
    return original(self, closure)


def _settle(optimizer: Any) -> None:
    account = _offload.accounts.get(optimizer)
    if account is None or account.settled:
        return
    missing = [
        param_id
        for param_id in optimizer.grad_position.keys() - optimizer.norm_for_param_grads.keys()
        if param_id not in account.zeroed
        and id(optimizer.param_dict[param_id]) not in account.set_by_hand
    ]
    if missing:
        _device.synchronize()  # copies to the host do not block
    for param_id in sorted(missing):
        param, share = optimizer.param_dict[param_id], _offload.published_share(optimizer, param_id)
        if _waits_in_own_buffer(optimizer, param_id):
            optimizer.copy_grads_in_partition(param)
        elif param_id in account.accumulated:
            _publish(optimizer, param_id)
        else:
            account.zeroed.add(param_id)
            if not share.bool().any():
                continue
            share.zero_()
        account.correct(patch, _offload.UNPUBLISHED, param)
    account.settled = True


def _publish(optimizer: Any, param_id: int) -> None:
    share = _offload.published_share(optimizer, param_id)
    total = optimizer.accumulated_grads_in_cpu[param_id]
    if total.data_ptr() != share.data_ptr():  # half-precision master weights sum in place
        share.copy_(_offload.own_share(optimizer, param_id, total))
    norm = optimizer.norm_for_param_grads[param_id] = share.double().norm(2)
    if not norm.isfinite():
        optimizer.local_overflow = True


def _waits_in_own_buffer(optimizer: Any, param_id: int) -> bool:
    """There the sums are DeepSpeed's to track, and its own method publishes them."""
    summed = param_id in getattr(optimizer, "_offload_accumulated_param_ids", ())
    return summed and sums_in_own_buffer(optimizer, optimizer.grad_position[param_id][0])

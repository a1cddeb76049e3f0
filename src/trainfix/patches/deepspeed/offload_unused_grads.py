from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _device, _offload
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import sums_in_own_buffer, wrap_optimizer

patch = Patch(
    "deepspeed-offload-unused-grads",
    summary="ZeRO-1 and ZeRO-2 with optimizer offload step a skipped layer with an old gradient",
    symptoms=[SILENT],
    cause="The optimizer's gradient is overwritten only for the parameters that a step's last "
    "micro-batch used. The others keep an earlier step's, and what they gathered in this one is "
    "lost.",
    fix="Before the step, gives each such parameter the sum of its micro-batches, or zeros.",
    affects=releases("deepspeed", since="0.4.0", fixed="0.20.2", untested_since="0.3.0"),
    unpatched="a layer that a step's last micro-batch skipped was stepped with an old gradient.",
    needs=["deepspeed-offload-accumulation"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.reset_cpu_buffers",
        f"{ZERO_1_AND_2}.copy_grads_in_partition",
        f"{OLD_ZERO_2}.copy_grads_in_partition",
        digests=["3aacf15f5edc", "ca6f03bc8906", "ac0641c70a35"],
    ),
)


@wrap_optimizer(patch, "step")
def publish_every_gradient(original: Original, self: Any, closure: Any = None) -> Any:
    if _offload.offloads(self):
        ledger, published = _offload.ledger_of(self), self.norm_for_param_grads
        _publish_from_own_buffers(self)
        late = ledger.accumulated.difference(published)
        stale = ledger.published.difference(published, late)
        if late or stale:
            patch.trigger()
            _device.synchronize()  # copies to the host do not block
        for param_id in stale:
            _offload.published_share(self, param_id).zero_()
        for param_id in late:
            _publish(self, param_id)
        ledger.published = set(published)
    return original(self, closure)


def _publish(optimizer: Any, param_id: int) -> None:
    share = _offload.published_share(optimizer, param_id)
    total = optimizer.accumulated_grads_in_cpu[param_id]
    if total.data_ptr() != share.data_ptr():  # half-precision master weights sum in place
        share.copy_(_offload.own_share(optimizer, param_id, total))
    norm = optimizer.norm_for_param_grads[param_id] = share.double().norm(2)
    if not norm.isfinite():
        optimizer.local_overflow = True


def _publish_from_own_buffers(optimizer: Any) -> None:
    """There the sums are DeepSpeed's to track, and its own method publishes them."""
    summed: set[int] = getattr(optimizer, "_offload_accumulated_param_ids", set())
    for param_id in summed.difference(optimizer.norm_for_param_grads):
        if sums_in_own_buffer(optimizer, optimizer.grad_position[param_id][0]):
            patch.trigger()
            optimizer.copy_grads_in_partition(optimizer.param_dict[param_id])

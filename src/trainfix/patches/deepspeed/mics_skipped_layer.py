from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _device
from trainfix.patches.deepspeed._targets import ZERO_3
from trainfix.patches.deepspeed._zero import at_boundary

AVERAGE = "deepspeed.runtime.zero.mics:MiCS_Optimizer.allreduce_mics_shard_grads"

patch = Patch(
    "deepspeed-mics-skipped-layer",
    summary="MiCS lets its replicas drift apart on a layer that a step's last micro-batch skips",
    symptoms=[SILENT],
    cause="A summed gradient is averaged over the replicas only when the last micro-batch adds to "
    "it.",
    fix="Averages the remaining ones when that micro-batch ends.",
    affects=releases("deepspeed", since="0.14.1", fixed="0.19.7", untested_since="0.9.2"),
    meets=rare("MiCS with a skipped layer", Trait.ZERO3, Trait.MICS),
    shows_as=WRONG_GRADIENT,
    default_since="0.4.0",
    unpatched="each replica stepped a skipped layer with its own gradient.",
    limits="All replicas must skip the same layers, as ZeRO-3 requires in any case.",
    needs=["deepspeed-mics-wrong-group", "deepspeed-zero3-unused-grads"],
    fingerprint=Fingerprint(AVERAGE, digests=["f12c72a8b7a3", "a9d6e586e353"]),
)
# By optimizer and address, the buffers that await averaging, each with a weight for its groups.
_due: weakref.WeakKeyDictionary[Any, dict[int, tuple[Any, Any]]] = weakref.WeakKeyDictionary()


@patch.wrap(AVERAGE)
def note_the_buffers(
    original: Original, self: Any, params: Any, partitioned_grads_buffers: Any
) -> Any:
    due = _due.setdefault(self, {})
    for buffer in partitioned_grads_buffers:
        if at_boundary(self):
            due.pop(buffer.data_ptr(), None)
        elif (params[0].comm.param_repli_size or 1) > 1:
            due[buffer.data_ptr()] = params[0], buffer
    return original(self, params, partitioned_grads_buffers)


@patch.wrap(f"{ZERO_3}.independent_gradient_partition_epilogue")
def average_the_rest(original: Original, self: Any) -> None:
    original(self)
    if _due.get(self) and at_boundary(self):
        patch.trigger()
        params, buffers = zip(*_due.pop(self).values())
        self.allreduce_mics_shard_grads(list(params), list(buffers))
        _device.synchronize()  # the search for an overflow reads the buffers on another stream

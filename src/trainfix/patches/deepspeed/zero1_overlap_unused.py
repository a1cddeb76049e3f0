from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    gradient_of,
    has_peers,
    trained_groups,
    wrap_optimizer,
)

REDUCE = "reduce_gradients"

patch = Patch(
    "deepspeed-zero1-overlap-unused",
    summary="ZeRO-1 with overlap_comm does not average a layer that the last micro-batch skips",
    symptoms=[SILENT],
    cause="Gradients are reduced from hooks, during a step's last backward pass. A layer that only "
    "earlier micro-batches used has a gradient, but its hook does not run.",
    fix="Reduces the gradients that are left when that pass ends.",
    # The releases between these two ranges ignore overlap_comm under ZeRO-1.
    affects=releases("deepspeed", since="0.4.0", fixed="0.4.4", untested_since="0.2.0")
    | releases("deepspeed", since="0.13.0", open_through="0.20.3"),
    unpatched="a layer that a step's last micro-batch skipped got one rank's gradient, or none.",
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{REDUCE}",
        f"{OLD_ZERO_2}.{REDUCE}",
        digests=["371f602b7bb8", "cd4939e5b0f5"],
    ),
)


@wrap_optimizer(patch, REDUCE)
def reduce_what_is_left(original: Original, self: Any, pipeline_parallel: bool = False) -> None:
    if self.overlap_comm and at_boundary(self) and (self.cpu_offload or has_peers(self)):
        waiting = _in_buckets(self)
        for group, params in enumerate(trained_groups(self)):
            for param in params:
                if gradient_of(self, param) is None or not param.numel():
                    continue
                param_id = self.get_param_id(param)
                if not self.params_already_reduced[param_id] and param_id not in waiting:
                    patch.trigger()
                    self.reduce_ready_partitions_and_remove_grads(param, group)
    original(self, pipeline_parallel)


def _in_buckets(optimizer: Any) -> set[int]:
    """Parameter ids. There is a bucket for each dtype from 0.17.2, and a single one before."""
    if hasattr(optimizer, "ipg_buckets"):
        return {entry[-1] for bucket in optimizer.ipg_buckets.values() for entry in bucket.params}
    return {entry[-1] for entry in optimizer.params_in_ipg_bucket}

from __future__ import annotations

from typing import Any

from trainfix.core.bug import WRONG_GRADIENT, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed import _ranks
from trainfix.patches.deepspeed._in_order import held_back
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import OLD_ZERO_2, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import (
    at_boundary,
    give_zero_gradient,
    gradient_of,
    has_peers,
    sharers_of,
    trained_groups,
    wrap_optimizer,
)

REDUCE = "reduce_gradients"
UNUSED, LEFT, REDUCED = range(3)  # what has become of a parameter's gradient on a rank

patch = Patch(
    "deepspeed-zero1-overlap-unused",
    summary="ZeRO-1 with overlap_comm does not average a layer that the last micro-batch skips",
    symptoms=[SILENT],
    cause="Gradients are reduced from hooks, during a step's last backward pass. A layer that only "
    "earlier micro-batches used has a gradient, but its hook does not run.",
    fix="Reduces the gradients that are left when that pass ends, with zeros on the ranks that "
    "have none.",
    # The releases between these two ranges ignore overlap_comm under ZeRO-1.
    affects=releases("deepspeed", since="0.4.0", fixed="0.4.4", untested_since="0.2.0")
    | releases("deepspeed", since="0.13.0", open_through=NEWEST),
    meets=rare("ZeRO-1, overlap_comm, a skipped layer", Trait.ZERO1, Trait.OVERLAP, Trait.RANKS),
    shows_as=WRONG_GRADIENT,
    default_since="0.1.0",
    unpatched="a layer that a step's last micro-batch skipped got one rank's gradient, or none.",
    limits="Where the last micro-batch skips a layer, the ranks agree on what is left by one "
    "all-reduce of a byte a parameter, and a device sync.",
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.{REDUCE}",
        f"{OLD_ZERO_2}.{REDUCE}",
        digests=["bab3250a5e78", "371f602b7bb8", "cd4939e5b0f5"],
    ),
)


@wrap_optimizer(patch, REDUCE)
def reduce_what_is_left(original: Original, self: Any, pipeline_parallel: bool = False) -> None:
    if self.overlap_comm and at_boundary(self) and (self.cpu_offload or has_peers(self)):
        for group, param in _left_over(self):
            patch.trigger()
            if gradient_of(self, param) is None:
                give_zero_gradient(self, param)
            self.reduce_ready_partitions_and_remove_grads(param, group)
    original(self, pipeline_parallel)


def _left_over(optimizer: Any) -> list[tuple[int, Any]]:
    """Each parameter, with its group, that is left over on any of the ranks that hold it."""
    waiting = _in_buckets(optimizer).union(held_back.get(optimizer, ()))

    def fate(param: Any) -> int:
        param_id = optimizer.get_param_id(param)
        if optimizer.params_already_reduced[param_id] or param_id in waiting or not param.numel():
            return REDUCED
        return UNUSED if gradient_of(optimizer, param) is None else LEFT

    by_sharers: dict[Any, list[tuple[int, Any]]] = {optimizer.dp_process_group: []}  # experts last
    for group, params in enumerate(trained_groups(optimizer)):
        by_sharers.setdefault(sharers_of(optimizer, group), []).extend((group, p) for p in params)
    left = []
    for sharers, entries in by_sharers.items():
        fates = [fate(param) for _, param in entries]
        # Their hooks have reduced the same parameters, so all of these ranks ask or none does.
        # Where gradients are held back they may differ, and that patch supplies the zeros.
        asks = any(fate != REDUCED for fate in fates) and optimizer not in held_back
        if asks and has_peers(optimizer, entries[0][0]):
            fates = _ranks.highest(fates, sharers)
        left += [entry for entry, fate in zip(entries, fates) if fate == LEFT]
    return left


def _in_buckets(optimizer: Any) -> set[int]:
    """Parameter ids. There is a bucket for each dtype from 0.17.2, and a single one before."""
    if hasattr(optimizer, "ipg_buckets"):
        return {entry[-1] for bucket in optimizer.ipg_buckets.values() for entry in bucket.params}
    return {entry[-1] for entry in optimizer.params_in_ipg_bucket}

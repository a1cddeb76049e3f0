from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.core.errors import warn
from trainfix.patches.deepspeed._targets import ZERO_3_COORDINATOR

SAME_LAYERS = (
    "Every rank must skip the same layers. If only some do, the run hangs where DeepSpeed would "
    "have raised on those ranks. `deepspeed-rank-unused-guard` turns that into an error."
)

patch = Patch(
    "deepspeed-zero3-inflight-params",
    summary="ZeRO-3 crashes when a layer that it has prefetched is skipped",
    symptoms=[CRASH],
    cause="Parameters are prefetched in the order of an earlier pass. Nothing waits for those of "
    "a layer that then does not run, and the next reset finds them still in flight.",
    fix="Waits for them and releases them. On its own that would uncover a silent fault, which "
    "`deepspeed-zero3-unused-grads` removes.",
    affects=releases("deepspeed", since="0.6.4", fixed="0.15.3", untested_since="0.3.12"),
    meets=occasional("ZeRO-3 with a skipped layer", Trait.ZERO3),
    default_since="0.1.0",
    errors=["still have inflight params", "still in flight"],
    links=["https://github.com/deepspeedai/DeepSpeed/issues/5828"],
    limits=SAME_LAYERS,
    needs=["deepspeed-zero3-unused-grads"],
    fingerprint=Fingerprint(
        f"{ZERO_3_COORDINATOR}.reset_step", digests=["368dee0fe049", "2f3cf394f206"]
    ),
)
RELEASE_TAKES_A_DIRECTION = releases(
    "deepspeed",
    since=Edge("0.10.0", "deepspeed.runtime.zero.partition_parameters", text="ds_secondary_tensor"),
    fixed=Edge(
        "0.13.2",
        ZERO_3_COORDINATOR,
        text=r"\A(?=[\s\S]*quantiz)[\s\S]*def __release_param\((?![^)]*backward)",
    ),
)
patch.asks(RELEASE_TAKES_A_DIRECTION)


@patch.wrap(f"{ZERO_3_COORDINATOR}.reset_step")
@patch.wrap(f"{ZERO_3_COORDINATOR}.release_and_reset_all")
def release_unclaimed_prefetches(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    in_flight = self._PartitionedParameterCoordinator__inflight_param_registry
    if in_flight and not patch.triggered and _has_peers():
        warn(f"ZeRO-3 skipped a layer that it had prefetched. {SAME_LAYERS}")
    while in_flight:
        patch.trigger()
        param, handle = in_flight.popitem()
        handle.wait()
        direction = {"backward": False} if RELEASE_TAKES_A_DIRECTION.covers_installed() else {}
        self._PartitionedParameterCoordinator__release_param(param, **direction)
    original(self, *args, **kwargs)


def _has_peers() -> bool:
    import torch

    return bool(torch.distributed.get_world_size() > 1)

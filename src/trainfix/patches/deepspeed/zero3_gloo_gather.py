from __future__ import annotations

from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent

GATHER = "deepspeed.runtime.zero.partition_parameters:Init._allgather_params_coalesced"

patch = Patch(
    "deepspeed-zero3-gloo-gather",
    summary="ZeRO-3 over Gloo uses weights before they have been gathered",
    symptoms=[SILENT],
    cause="To gather several weights, as after loading a checkpoint, ZeRO-3 starts one collective "
    "for each and waits for the last. NCCL finishes them in order, and Gloo does not.",
    fix="Waits for each of them, over Gloo only.",
    affects=releases("deepspeed", since="0.14.1", fixed="0.19.8", untested_since="0.5.5"),
    unpatched="ZeRO-3 could read weights that were only partly gathered, and train on or save "
    "whatever the memory held.",
    fingerprint=Fingerprint(
        GATHER, digests=["d804f51b30db", "ad3296e0ba06", "6448c265700c", "196a4a5d587a"]
    ),
)


@patch.wrap(GATHER)
def wait_for_each(original: Original, self: Any, param_list: Any, *args: Any, **kwargs: Any) -> Any:
    import torch
    from deepspeed import comm

    races = len(param_list) > 1 and self.num_partitions > 1
    if not races or torch.distributed.get_backend(self.ds_process_group) != "gloo":
        return original(self, param_list, *args, **kwargs)
    patch.trigger()
    name = "all_gather_into_tensor" if self.use_all_gather_into_tensor else "all_gather"
    start = getattr(comm, name)

    def start_and_wait(*args: Any, **kwargs: Any) -> Any:
        handle = start(*args, **kwargs)
        handle.wait()
        return handle

    with lent(vars(comm), name, start_and_wait):
        return original(self, param_list, *args, **kwargs)

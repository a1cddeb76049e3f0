from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name

GATHER = "deepspeed.runtime.zero.partition_parameters:Init._allgather_params_coalesced"
# A smaller gather that lags may well end before anything reads it, so nothing is claimed for it.
SLOW_ELEMENTS = 2**18

patch = Patch(
    "deepspeed-zero3-gloo-gather",
    summary="ZeRO-3 over Gloo uses weights before they have been gathered",
    symptoms=[SILENT],
    cause="To gather several weights, as after loading a checkpoint, ZeRO-3 starts one collective "
    "for each and waits for the last. NCCL finishes them in order, and Gloo does not.",
    fix="Waits for each of them, over Gloo only.",
    affects=releases("deepspeed", since="0.14.1", fixed="0.19.8", untested_since="0.5.5"),
    meets=rare("ZeRO-3 over Gloo", Trait.ZERO3, Trait.RANKS),
    shows_as=[FindingKind.WORKING_COPY, FindingKind.APART],
    default_since="0.1.0",
    unpatched="ZeRO-3 could read weights that were only partly gathered, and train on or save "
    "whatever the memory held.",
    fingerprint=Fingerprint(
        GATHER, digests=["d804f51b30db", "ad3296e0ba06", "6448c265700c", "196a4a5d587a"]
    ),
)


@patch.wrap(GATHER)
def wait_for_each(original: Original, self: Any, param_list: Any, *args: Any, **kwargs: Any) -> Any:
    from deepspeed import comm

    races = len(param_list) > 1 and self.num_partitions > 1
    if not races or not _uses_gloo(self.ds_process_group, self.local_device):
        return original(self, param_list, *args, **kwargs)
    patch.trigger(changed_result=False)
    name = "all_gather_into_tensor" if self.use_all_gather_into_tensor else "all_gather"
    start = getattr(comm, name)

    started: list[_Gather] = []

    def start_in_order(output: Any, own_part: Any, *args: Any, **kwargs: Any) -> _Gather:
        started.append(_Gather(start(output, own_part, *args, **kwargs), own_part, started))
        return started[-1]

    with override_name(vars(comm), name, start_in_order):
        return original(self, param_list, *args, **kwargs)


class _Gather:
    """A handle that, as under NCCL, is done only when those started before it are."""

    def __init__(self, handle: Any, own_part: Any, started: list[_Gather]) -> None:
        self._handle, self._started = handle, started
        self._is_slow = own_part.numel() >= SLOW_ELEMENTS

    def wait(self) -> None:
        self._handle.wait()
        while self._started:
            other = self._started.pop()
            if other._is_slow and not other._handle.is_completed():
                patch.trigger()
            other._handle.wait()


def _uses_gloo(group: Any, device: Any) -> bool:
    """A backend is one name, a list such as "cpu:gloo,cuda:nccl", or left for torch to choose."""
    import torch

    backend, kind = str(torch.distributed.get_backend(group)), torch.device(device).type
    if backend == "undefined":
        return bool(kind == "cpu")
    return not {"gloo", f"{kind}:gloo"}.isdisjoint(backend.lower().split(","))

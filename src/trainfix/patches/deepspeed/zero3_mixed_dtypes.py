from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases

CONVERT = "deepspeed.runtime.zero.partition_parameters:Init._convert_to_deepspeed_param"

patch = Patch(
    "deepspeed-zero3-mixed-dtypes",
    summary="ZeRO-3 cannot gather parameters of different types together",
    symptoms=[CRASH],
    cause="It sorts the parameters of a gather by type, and then passes all of them for each type.",
    fix="Starts one gather for each type.",
    affects=releases("deepspeed", since="0.17.2", fixed="0.17.5"),
    meets=occasional("ZeRO-3 with mixed parameter types", Trait.ZERO3),
    default_since="0.1.0",
    errors=["all params must have the same dtype"],
    fingerprint=Fingerprint(CONVERT, digests=["836440faa870"]),
)


@patch.wrap(CONVERT)
def gather_each_type_alone(original: Original, self: Any, param: Any) -> None:
    """The faulty function is a closure that each parameter is given here."""
    from deepspeed.runtime.zero.partition_parameters import MultipleAllGatherHandles

    original(self, param)
    if self.num_partitions == 1:
        return
    gather = param.all_gather_coalesced

    def gather_by_type(params: Any, safe_mode: bool = False, quantize: bool = False) -> Any:
        params = list(params)
        dtypes = sorted(
            {parameter.dtype for parameter in params}, key=str
        )  # in one order on every rank
        if quantize or len(dtypes) < 2:
            return gather(params, safe_mode, quantize)
        patch.trigger()
        groups = [
            [parameter for parameter in params if parameter.dtype == dtype] for dtype in dtypes
        ]
        return MultipleAllGatherHandles([gather(group, safe_mode) for group in groups])

    param.all_gather_coalesced = gather_by_type

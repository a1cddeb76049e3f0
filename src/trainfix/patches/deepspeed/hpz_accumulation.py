from __future__ import annotations

from typing import Any

from trainfix.core.bug import Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ZERO_3, ZERO_3_COORDINATOR

COPY = "deepspeed.runtime.zero.partition_parameters:Init._partition_param_sec"
GATHER = f"{ZERO_3_COORDINATOR}._PartitionedParameterCoordinator__all_gather_params"
KEEPS_COPIES = releases(
    "deepspeed",
    since=Edge("0.10.3"),
    fixed=Edge(
        "0.13.2", ZERO_3_COORDINATOR, text=r"quantize[\s\S]*def __release_param\((?![^)]*backward)"
    ),
)

patch = Patch(
    "deepspeed-hpz-accumulation",
    summary="With `zero_hpz_partition_size`, backward and later micro-batches use wrong weights",
    symptoms=[SILENT],
    cause="hpZ keeps a second copy of each weight on every node. Where a weight's size is no "
    "multiple of the number of ranks, a part of that copy stays uninitialised. From 0.10.3 to "
    "0.13.1 the copies also keep the first weights for the whole run.",
    fix="Fills the copy by its own bounds. On those releases it also drops the copies at each "
    "step, and gathers from all ranks until they are made anew.",
    affects=releases("deepspeed", since="0.10.0", fixed="0.13.5"),
    meets=rare("hpZ with accumulation", Trait.ZERO3, Trait.HPZ, Trait.ACCUMULATION),
    default_since="0.6.0",
    unpatched="the backward pass and the later micro-batches read old or uninitialised weights.",
    limits="It does not report a correction that only concerns vectors, such as biases, because "
    "their wrong values may never have been read.",
    links=[f"https://github.com/deepspeedai/DeepSpeed/pull/{number}" for number in (4906, 5216)],
    fingerprint=Fingerprint(COPY, digests=["64a09720d036", "cde96406e91d", "f1f15f09bbdb"]),
)
_stepped: set[int] = set()  # the ds_id of each weight whose first copy is out of date


@patch.wrap(COPY)
def fill_the_copy(original: Original, self: Any, param: Any, *args: Any, **kwargs: Any) -> None:
    is_quantized = getattr(self, "quantized_nontrainable_weights", 0) and not param.requires_grad
    if param.ds_numel % self.dp_world_size == 0 or self.num_param_groups == 1 or is_quantized:
        original(self, param, *args, **kwargs)
        return
    with override_attributes(
        self, rank=self.dp_world_size
    ):  # past the weight's end, so it copies nothing
        original(self, param, *args, **kwargs)
    copy = param.ds_secondary_tensor
    if param.ds_status.name == "AVAILABLE":
        patch.trigger(changed_result=param.dim() > 1 and not param.ds_persist)
        share = param.data.reshape(-1)[copy.numel() * self.rank_in_group :][: copy.numel()]
        copy.data.zero_()[: share.numel()] = share


@patch.wrap(f"{ZERO_3}._post_step", when=KEEPS_COPIES, optional=True)
def drop_the_copies(original: Original, self: Any, *args: Any, **kwargs: Any) -> None:
    original(self, *args, **kwargs)
    if self.zero_hpz_partition_size > 1:
        _stepped.update(weight.ds_id for group in self.fp16_groups for weight in group)
        self.invalidate_secondary_tensor()


@patch.wrap(GATHER, when=KEEPS_COPIES, optional=True)
def gather_what_is_current(original: Original, self: Any, params: Any, forward: bool) -> None:
    """DeepSpeed reads the copies unless `forward`, which is also False under `no_grad`."""
    absent = (
        []
        if forward
        else [parameter for parameter in params if parameter.ds_status.name == "NOT_AVAILABLE"]
    )
    if any(weight.ds_id in _stepped for weight in absent):
        patch.trigger()
    original(self, params, forward or any(map(_lacks_its_copy, absent)))


def _lacks_its_copy(param: Any) -> bool:
    return param.ds_zero_param_process_group is not None and param.ds_secondary_tensor is None

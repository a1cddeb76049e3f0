from __future__ import annotations

import itertools
from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_attributes
from trainfix.patches.deepspeed._targets import ENGINE, ZERO_1_AND_2
from trainfix.patches.deepspeed._zero import gradient_of

patch = Patch(
    "deepspeed-moe-expert-scale",
    summary="Experts' gradients are too large by the expert-parallel size",
    symptoms=[SILENT],
    cause="An expert takes tokens from every rank of its group, yet its gradient is divided only "
    "by the number of its replicas: under ZeRO, and before 0.14.1 without. From 0.12.4 to 0.13.0 "
    "ZeRO also divides twice in any bucket that holds an expert. Before 0.10.0 it "
    "reduces some weights over the group of their neighbour in the bucket.",
    fix="Divides every gradient by the number of data-parallel ranks, once, and reduces it over "
    "its own group.",
    affects=releases("deepspeed", since="0.6.0", fixed="0.15.4", untested_since="0.5.0"),
    meets=rare("expert parallelism", Trait.DEEPSPEED, Trait.EXPERTS),
    shows_as=[FindingKind.DIFFERS, FindingKind.FACTOR],
    default_since="0.4.0",
    unpatched="the experts' gradients had the wrong scale, which also upsets clipping.",
    limits="Turn it off if your code rescales the experts' gradients or rate to make up for this. "
    "Without ZeRO, several backward calls for one step need `gradient_accumulation_steps`, as on "
    "later releases.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/6546"],
    fingerprint=Fingerprint(
        f"{ZERO_1_AND_2}.average_tensor",
        digests=["adfcc26d1803", "92390e78b752", "ab693f000654", "4a77d665e71d", "f4c89e861630"],
    ),
)
DIVIDES_TWICE = releases(
    "deepspeed",
    since=Edge("0.12.4", f"{ZERO_1_AND_2}.allreduce_and_scatter"),
    fixed=Edge("0.13.1", f"{ZERO_1_AND_2}.average_tensor", text="divide=False"),
)
MIXES_GROUPS = releases(
    "deepspeed", fixed=Edge("0.10.0", f"{ZERO_1_AND_2}.average_tensor", text="prev_process_group")
)
patch.asks(MIXES_GROUPS)


@patch.wrap(f"{ZERO_1_AND_2}.average_tensor")
def scale_under_zero(original: Original, self: Any, tensor: Any) -> Any:
    if not (self.reduce_scatter and self.ipg_bucket_has_moe_params):
        return original(self, tensor)
    for _, param, _ in self.params_in_ipg_bucket:
        _shrink(gradient_of(self, param), self.dp_process_group, _replicas_of(self, param))
    if not MIXES_GROUPS.covers_installed():
        return original(self, tensor)
    start = 0
    for _, run in itertools.groupby(self.params_in_ipg_bucket, lambda item: _ranks(self, item[1])):
        with override_attributes(self, params_in_ipg_bucket=list(run)):
            size = sum(param.numel() for _, param, _ in self.params_in_ipg_bucket)
            original(self, tensor.narrow(0, start, size))
        start += size
    return None


def _replicas_of(zero: Any, param: Any) -> Any:
    is_expert = not getattr(param, "allreduce", True)
    return zero.expert_dp_process_group[param.group_name] if is_expert else zero.dp_process_group


def _ranks(zero: Any, param: Any) -> int:
    """Groups of one size hold the same ranks."""
    from torch.distributed import get_world_size

    return get_world_size(_replicas_of(zero, param))  # type: ignore[no-any-return]


@patch.wrap(
    f"{ENGINE}._reduce_expert_gradients",
    when=releases(
        "deepspeed",
        fixed=Edge("0.14.1", f"{ENGINE}._reduce_expert_gradients", text="dp_world_size"),
    ),
)
def scale_without_zero(
    original: Original, self: Any, expert_grads: Any, elements_per_buffer: int
) -> Any:
    import torch

    for name, grads in expert_grads.items() if self.gradient_average else ():
        for grad in grads:
            values = grad if torch.is_tensor(grad) else grad.values  # DeepSpeed's sparse kind
            _shrink(values, self.data_parallel_group, self.expert_data_parallel_group[name])
    return original(self, expert_grads, elements_per_buffer)


@patch.wrap(f"{ZERO_1_AND_2}.allreduce_and_scatter", when=DIVIDES_TWICE)
@patch.wrap(f"{ZERO_1_AND_2}.allreduce_no_retain", when=DIVIDES_TWICE)
def divide_once(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    import torch

    if kwargs.get("divide") and self.ipg_bucket_has_moe_params:
        kwargs["divide"] = False
        if torch.distributed.get_world_size(kwargs.get("process_group")) > 1:
            patch.trigger()
    return original(self, *args, **kwargs)


def _shrink(grad: Any, ranks: Any, replicas: Any) -> None:
    from torch.distributed import get_world_size

    excess = get_world_size(ranks) / get_world_size(replicas)
    if excess != 1:
        patch.trigger()
        grad.data.div_(excess)

from __future__ import annotations

import sys
from types import SimpleNamespace
from typing import Any, Callable

from trainfix.core.bug import Traceback, rare
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._overrides import override_name

OLD, NEW = "torch.distributed._composable.fsdp", "torch.distributed.fsdp._fully_shard"
PARAM, GROUP = "_fsdp_param:FSDPParam", "_fsdp_param_group:FSDPParamGroup"

patch = Patch(
    "torch-fsdp2-non-float",
    summary="`fully_shard` fails on integer and bool parameters, and casts complex ones to real",
    symptoms=[SILENT, CRASH],
    cause="Each shard is first made a `Parameter` that requires a gradient. Past that, mixed "
    "precision casts every parameter, and older releases want one dtype in a module.",
    fix="Makes such shards frozen from the start, and exempts them from the cast and the check.",
    affects=releases("torch", since="2.3", fixed="2.12"),
    meets=rare("fully_shard, non-float parameters"),
    traceback=Traceback(through="fsdp"),
    default_since="0.1.0",
    errors=[
        "floating point and complex dtype can require gradients",
        "floating point dtype can require gradients",
        "FSDP expects uniform original parameter dtype",
    ],
    unpatched="mixed precision dropped the imaginary part of frozen complex parameters.",
    limits="torch 2.3 gathers a module's parameters in one dtype, so there its error for mixed "
    "ones stays: call `fully_shard` on the submodule that holds the integers, too.",
    fingerprint=Fingerprint(
        f"{OLD}.{PARAM}._init_sharded_param",
        f"{NEW}.{PARAM}._init_sharded_param",
        digests=[
            "af4e27696d06",
            "04c54009acc7",
            "986d7525f335",
            "e8f2cccbb37c",
            "46bab8235f9f",
            "e6d4e2daeab9",
            "9fefce38b442",
            "ea256bcd09b7",
        ],
    ),
)


GATHERS_BYTES = Edge("2.4", *(f"{home}._fsdp_collectives" for home in (OLD, NEW)), text="uint8")
KEEPS_FROZEN = Edge(
    "2.4",
    *(f"{home}.{PARAM}.init_unsharded_param" for home in (OLD, NEW)),
    text=r"Parameter\(\s*unsharded_param, requires_grad=",
)
MOVED = Edge("2.6", f"{NEW}.{PARAM}")


def wrap(method: str, since: str | None = None) -> Callable[[Original], Original]:
    """FSDP2 moved in 2.6."""
    old = patch.wrap(f"{OLD}.{method}", when=releases("torch", since=since, fixed=MOVED))
    new = patch.wrap(f"{NEW}.{method}", when=releases("torch", since=MOVED))
    return lambda fix: old(new(fix))


@wrap(f"{PARAM}._init_sharded_param")
def shard_frozen(original: Original, self: Any, param: Any, *args: Any, **kwargs: Any) -> Any:
    return _call_for(param, original, self, param, *args, **kwargs)


@wrap(f"{PARAM}.to_sharded_post_forward")
@patch.wrap(f"{OLD}.{PARAM}.init_unsharded_param", when=releases("torch", fixed=KEEPS_FROZEN))
def rebuild_frozen(original: Original, self: Any) -> Any:
    return _call_for(self.sharded_param, original, self)


@wrap(f"{PARAM}.init_dtype_attrs")
def keep_the_dtype(original: Original, self: Any, mp_policy: Any) -> None:
    original(self, mp_policy)
    if _is_frozen_non_float(self) and self.param_dtype is not None:
        patch.trigger(changed_result=self.orig_dtype.is_complex)
        self.param_dtype = None


@wrap(f"{GROUP}._init_mp_dtypes", since=GATHERS_BYTES)
def check_only_floats(original: Original, self: Any) -> None:
    """The check is for the sake of gradients. The gather copes with any mix, as bytes."""
    exempt = [parameter for parameter in self.fsdp_params if _is_frozen_non_float(parameter)]
    for sharded in exempt:
        sharded.init_dtype_attrs(self.mp_policy)
    checked = [
        parameter for parameter in self.fsdp_params if not _is_frozen_non_float(parameter)
    ] or exempt[:1]
    with override_name(vars(self), "fsdp_params", checked):
        original(self)


def _is_frozen_non_float(fsdp_param: Any) -> bool:
    shard = fsdp_param.sharded_param
    return not shard.requires_grad and not shard.dtype.is_floating_point


def _call_for(weight: Any, method: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """Call `method`. For a weight that can have no gradient, its `nn.Parameter` asks for none."""
    if weight.dtype.is_floating_point or weight.dtype.is_complex:
        return method(self, *args, **kwargs)
    from torch import nn

    def parameter(data: Any, requires_grad: bool = False) -> Any:
        return nn.Parameter(data, requires_grad=False)

    patch.trigger(changed_result=False)
    frozen_nn = SimpleNamespace(**{**vars(nn), "Parameter": parameter})
    with override_name(vars(sys.modules[type(self).__module__]), "nn", frozen_nn):
        return method(self, *args, **kwargs)

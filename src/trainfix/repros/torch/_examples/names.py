from __future__ import annotations

import math
import warnings
from typing import Any
from unittest import mock

import torch

from trainfix.patches.torch._rows import since
from trainfix.patches.torch._rows.names import DTENSOR, FSDP2
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.torch._examples import examples

SIX = "torch._six"
SCALER = "torch.cuda.amp.grad_scaler"


@examples.of(SIX, gives=(math.inf, (str, bytes)))
def six(rank: Rank) -> Any:
    from torch._six import inf

    return inf, torch._six.string_classes


@examples.of(SIX, f"{SIX}.container_abcs", f"{SIX}.int_classes", gives=(True, int))
def six_classes(rank: Rank) -> Any:
    from torch._six import container_abcs, int_classes

    return isinstance({}, container_abcs.Mapping), int_classes


@examples.of(SIX, f"{SIX}.PY3")
def six_python(rank: Rank) -> Any:
    return torch._six.PY3


@examples.of(gives=[__file__], where=since("2.1"))
def deprecated_attribute(rank: Rank) -> Any:
    """Which file does torch's warning name?"""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert torch.has_cuda == torch.backends.cuda.is_built()
    return [warning.filename for warning in caught]


@examples.of("torch.amp", "torch.amp.GradScaler", gives=(8.0, 5, True), where=since("1.8"))
def scaler(rank: Rank) -> Any:
    from torch.amp import GradScaler

    with mock.patch("torch.cuda.is_available", return_value=True):  # nothing is put on the GPU yet
        state = GradScaler("cuda", 8.0, growth_interval=5).state_dict()
    cudas = torch.cuda.amp.GradScaler(enabled=False)
    return state["scale"], state["growth_interval"], isinstance(cudas, GradScaler)


@examples.of("torch.amp", gives=torch.bfloat16, where=since("1.11"))
def casting(rank: Rank) -> Any:
    from torch.amp import autocast

    with autocast("cpu", dtype=torch.bfloat16):
        return torch.mm(torch.ones(1, 1), torch.ones(1, 1)).dtype


@examples.of(
    f"{SCALER}._refresh_per_optimizer_state",
    f"{SCALER}._MultiDeviceReplicator",
    gives=("READY", "_MultiDeviceReplicator"),
    where=since("1.8"),
)
def scalers_parts(rank: Rank) -> Any:
    from torch.cuda.amp.grad_scaler import _MultiDeviceReplicator, _refresh_per_optimizer_state

    return _refresh_per_optimizer_state()["stage"].name, _MultiDeviceReplicator.__name__


@examples.of("torch._utils._accumulate", gives=[1, 3, 6])
def accumulate(rank: Rank) -> Any:
    from torch._utils import _accumulate

    return list(_accumulate([1, 2, 3]))


@examples.of("torch.optim.optimizer.params_t", where=since("2.1"))
def earlier_annotation(rank: Rank) -> Any:
    from torch.optim.optimizer import params_t

    return "Iterable[torch.Tensor]" in str(params_t)


@examples.of("torch.optim.optimizer.ParamsT")
def later_annotation(rank: Rank) -> Any:
    from torch.optim.optimizer import ParamsT

    return "Iterable[torch.Tensor]" in str(ParamsT)


@examples.of("torch.get_default_device", gives=["cpu", "meta"], where=since("2.0"))
def default_device(rank: Rank) -> Any:
    first = torch.get_default_device()
    torch.set_default_device("meta")
    try:
        return [str(first), str(torch.get_default_device())]
    finally:
        torch.set_default_device(None)


@examples.of("torch.compiler.is_compiling", gives=False, where=since("2.1"))
def compiling(rank: Rank) -> Any:
    return torch.compiler.is_compiling()


@examples.of("torch.utils._pytree.register_pytree_node", gives=[1, 2], where=since("1.8"))
def tree_node(rank: Rank) -> Any:
    from torch.utils._pytree import register_pytree_node, tree_flatten

    kind = type("Pair", (), {"parts": [1, 2]})
    register_pytree_node(
        kind, lambda pair: (pair.parts, None), lambda *_: kind(), serialized_type_name="Pair"
    )
    return tree_flatten(kind())[0]


@examples.of("torch.distributed.device_mesh", where=since("2.1"))
def mesh(rank: Rank) -> Any:
    from torch.distributed import _tensor
    from torch.distributed.device_mesh import DeviceMesh

    return DeviceMesh is _tensor.DeviceMesh


@examples.of("torch.distributed.fsdp.flat_param", where=since("2.0"))
def flat_parameter(rank: Rank) -> Any:
    from torch.distributed import fsdp
    from torch.distributed.fsdp.flat_param import FlatParameter

    return FlatParameter is fsdp.FlatParameter


@examples.of(*(f"torch.distributed.fsdp.{name}" for name in FSDP2), where=since("2.4"))
def fsdp2(rank: Rank) -> Any:
    from torch.distributed import fsdp
    from torch.distributed._composable import fsdp as private

    policies = [fsdp.MixedPrecisionPolicy, fsdp.OffloadPolicy, fsdp.CPUOffloadPolicy]
    return [fsdp.fully_shard, fsdp.FSDPModule, *policies] == [vars(private)[name] for name in FSDP2]


@examples.of(*(f"torch.distributed.tensor.{name}" for name in DTENSOR), where=since("2.0"))
def dtensor(rank: Rank) -> Any:
    from torch.distributed import _tensor
    from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard, distribute_tensor

    found = [DTensor, Shard, Replicate, DeviceMesh, distribute_tensor]
    return found == [vars(_tensor)[name] for name in DTENSOR]


@examples.of(
    *(
        f"torch.utils.data.{name}.T_co"
        for name in ("dataset", "sampler", "dataloader", "distributed")
    ),
    gives=[True] * 4,
    where=since("1.8"),
)
def type_variables(rank: Rank) -> Any:
    from torch.utils.data import dataloader, dataset, distributed, sampler

    found = [dataset.T_co, sampler.T_co, dataloader.T_co, distributed.T_co]
    return [variable.__covariant__ for variable in found]


@examples.of(
    *("torch.amp", "torch.amp.custom_fwd", "torch.amp.custom_bwd"),
    gives=[[True, True], [False, False]],
    where=since("1.8"),
)
def custom_function(rank: Rank) -> Any:
    """Is CUDA's autocast on in each pass? `cast_inputs` turns it off."""
    from torch.amp import custom_bwd, custom_fwd

    def passes(**options: Any) -> list[bool]:
        found = []

        def note(ctx: Any, tensor: Any) -> Any:
            found.append(torch.is_autocast_enabled())
            return tensor * 2

        methods = {
            "forward": staticmethod(custom_fwd(device_type="cuda", **options)(note)),
            "backward": staticmethod(custom_bwd(note, device_type="cuda")),
        }
        function: Any = type("Double", (torch.autograd.Function,), methods)
        with torch.cuda.amp.autocast():
            result = function.apply(torch.ones(1, requires_grad=True))
        result.backward()
        return found

    with mock.patch("torch.cuda.is_available", return_value=True):  # no tensor is on a GPU
        return [passes(), passes(cast_inputs=torch.float32)]

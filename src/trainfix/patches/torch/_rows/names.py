"""Modules and names that moved, were dropped, or have not come yet."""

from __future__ import annotations

from trainfix.core.gate import releases
from trainfix.patches._changes import Module, Name, Row
from trainfix.patches.torch._rows import STAND_INS, before, since
from trainfix.patches.torch._rows.top_level import SIX, SIX_ADVICE

AMP, LATER = f"{STAND_INS}.amp", f"{STAND_INS}.later"
FSDP2 = ["fully_shard", "FSDPModule", "MixedPrecisionPolicy", "OffloadPolicy", "CPUOffloadPolicy"]
DTENSOR = ["DTensor", "Shard", "Replicate", "DeviceMesh", "distribute_tensor"]
OPTIMIZER = "torch.optim.optimizer"

ROWS: list[Row] = [
    *(
        Name(
            f"torch._six:{name}",
            when=releases("torch", since=release, fixed="2.0"),
            to=f"{SIX}:{name}",
            advice=SIX_ADVICE,
        )
        for name, release in {"container_abcs": "1.9", "int_classes": "1.9", "PY3": "1.8"}.items()
    ),
    Module("torch.amp", when=before("1.12"), to=AMP, advice="Use torch.cuda.amp."),
    *(
        Name(
            f"torch.amp:{name}",
            when=releases("torch", since="1.12", fixed=release),
            to=f"{AMP}:{name}",
            advice=f"Use torch.cuda.amp.{name}, without the device.",
        )
        for name, release in {"GradScaler": "2.3", "custom_fwd": "2.4", "custom_bwd": "2.4"}.items()
    ),
    *(
        Name(
            f"torch.cuda.amp.grad_scaler:{name}",
            when=since("2.3"),
            to=f"torch.amp.grad_scaler:{name}",
        )
        for name in ("_refresh_per_optimizer_state", "_MultiDeviceReplicator")
    ),
    Name("torch._utils:_accumulate", when=since("2.3"), to="itertools:accumulate"),
    Name(f"{OPTIMIZER}:params_t", when=since("2.2"), to=f"{OPTIMIZER}:ParamsT"),
    Name(
        f"{OPTIMIZER}:ParamsT",
        when=before("2.2"),
        to=f"{LATER}:ParamsT",
        advice="Annotate with `Iterable`.",
    ),
    Name("torch.compiler:is_compiling", when=before("2.3"), to="torch._utils:is_compiling"),
    Name(
        "torch.utils._pytree:register_pytree_node",
        when=before("2.2"),
        to=f"{LATER}:register_pytree_node",
        advice="Use `_register_pytree_node`, with the type and its two functions.",
    ),
    *(
        Name(
            f"torch.utils.data.{module}:T_co",
            when=since("2.5"),
            to=f"torch.utils.data.{module}:_T_co",
        )
        for module in ("dataset", "sampler", "dataloader", "distributed")
    ),
    *(
        Name(
            f"torch.distributed.tensor:{name}",
            when=before("2.5"),
            to=f"torch.distributed._tensor:{name}",
        )
        for name in DTENSOR
    ),
    Module(
        "torch.distributed.device_mesh",
        when=before("2.2"),
        to="torch.distributed._tensor.device_mesh",
    ),
    Module(
        "torch.distributed.fsdp.flat_param",
        when=since("2.2"),
        to="torch.distributed.fsdp._flat_param",
    ),
    *(
        Name(
            f"torch.distributed.fsdp:{name}",
            when=before("2.6"),
            to=f"{STAND_INS}.fsdp2:{name}",
            advice="Import it from torch.distributed._composable.fsdp. It needs torch 2.4.",
        )
        for name in FSDP2
    ),
]

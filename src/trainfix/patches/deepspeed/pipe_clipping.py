from __future__ import annotations

import contextlib
from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_attributes, override_name
from trainfix.patches.deepspeed._library import NEWEST

patch = Patch(
    "deepspeed-pipe-clipping",
    summary="A float32 pipeline without ZeRO clips by the norm of its first stage alone",
    symptoms=[SILENT],
    cause="A weight that is not sharded counts only on model-parallel rank 0, and a pipeline "
    "numbers those ranks across its stages.",
    fix="Counts every stage, and a weight that is tied across stages once.",
    affects=releases("deepspeed", since="0.8.1", open_through=NEWEST, untested_since="0"),
    meets=rare(
        "clipping a float32 pipeline, no ZeRO",
        Trait.ZERO0,
        Trait.FP32,
        Trait.PIPELINE,
        Trait.CLIPPING,
    ),
    shows_as=[FindingKind.CLIPPING, FindingKind.DIFFERS],
    default_since="0.4.0",
    unpatched="gradients were clipped by the first stage's norm, so too little or not at all.",
    limits="Until it first clips, a pipeline of several stages reads the norm from the device once "
    "a step. All weights of a `TiedLayerSpec` count on its first stage only, as under ZeRO.",
    fingerprint=Fingerprint(
        "deepspeed.runtime.utils:clip_grad_norm_",
        digests=["d0d85ef48686", "634568dd75fc", "1ee5229e6779"],
    ),
)
SHARD_MARKS = ("model_parallel", "tensor_model_parallel")


@patch.wrap("deepspeed.runtime.engine:clip_grad_norm_")
def count_every_stage(
    original: Original, parameters: Any, max_norm: float, norm_type: float = 2, mpu: Any = None
) -> Any:
    import torch

    if not hasattr(mpu, "ds_model_rank") or mpu.pipe_parallel_size == 1:
        return original(parameters, max_norm, norm_type, mpu)
    parameters = [parameters] if torch.is_tensor(parameters) else list(parameters)
    first_slice = mpu.get_slice_parallel_rank() == 0
    # On any rank but 0, DeepSpeed counts exactly the weights that are marked as shards.
    with override_attributes(mpu, ds_model_rank=1), contextlib.ExitStack() as overrides:
        for parameter in parameters:
            is_shard = any(getattr(parameter, mark, False) for mark in SHARD_MARKS)
            counts = (first_slice or is_shard) and not getattr(
                parameter, "ds_pipe_replicated", False
            )
            for mark in SHARD_MARKS:
                overrides.enter_context(override_name(vars(parameter), mark, counts))
        norm = original(parameters, max_norm, norm_type, mpu)
    if not patch.triggered and norm > max_norm:
        patch.trigger()
    return norm

"""DeepSpeed's config for a set-up, and its float32 weights."""

from __future__ import annotations

from itertools import chain
from typing import Any

from tools.loops.inside.model import CLIP_NORM
from tools.loops.setups import Setup
from trainfix.repros.training import Weights


def config(setup: Setup, accumulation: int) -> dict[str, Any]:
    zero: dict[str, Any] = {
        "stage": setup.stage,
        "contiguous_gradients": setup.contiguous,
        "overlap_comm": setup.overlap,
        "reduce_bucket_size": setup.bucket,
        "stage3_prefetch_bucket_size": setup.bucket,
        "stage3_param_persistence_threshold": 0,
    }
    if setup.offload:
        zero["offload_optimizer"] = {"device": "cpu"}
    return {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": accumulation,
        "gradient_clipping": CLIP_NORM if setup.clipping else 0.0,
        "steps_per_print": 1000,
        "zero_allow_untested_optimizer": True,
        "zero_force_ds_cpu_optimizer": False,
        "zero_optimization": zero,
        "bf16": {"enabled": setup.precision.startswith("bf16")},
        "fp16": {"enabled": setup.is_fp16, "initial_scale_power": 7, "hysteresis": 1},
        "data_types": {"grad_accum_dtype": "fp32"} if setup.precision.endswith("sum") else {},
    }


def warmup(rates: list[float]) -> dict[str, Any]:
    """A quarter of each rate for two steps, then all of it."""
    lowest = [rate / 4 for rate in rates]
    params = {"warmup_min_lr": lowest, "warmup_max_lr": rates, "warmup_num_steps": 2}
    return {"type": "WarmupLR", "params": params}


def master_weights(engine: Any) -> Weights:
    """Those of the trainable weights that have one, as far as this release lets them be read."""
    import deepspeed.utils

    optimizer = engine.optimizer
    trainable = {name: one for name, one in engine.module.named_parameters() if one.requires_grad}
    if hasattr(optimizer, "fp32_groups"):  # without ZeRO, a copy of each weight
        pairs = zip(chain(*optimizer.fp16_groups), chain(*optimizer.fp32_groups))
        read = dict(pairs).get
    else:
        read = getattr(deepspeed.utils, "safe_get_full_fp32_param", lambda weight: None)
    masters = {name: read(weight) for name, weight in trainable.items()}
    return {name: one.detach().clone() for name, one in masters.items() if one is not None}

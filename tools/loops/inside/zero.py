"""DeepSpeed's config for a set-up."""

from __future__ import annotations

from typing import Any

from tools.loops.inside.model import CLIP_NORM
from tools.loops.setups import Setup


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
        # A small scale, because a stale gradient is divided by it again, and could go unseen.
        "fp16": {"enabled": setup.is_fp16, "initial_scale_power": 3, "hysteresis": 1},
        "data_types": {"grad_accum_dtype": "fp32"} if setup.precision.endswith("sum") else {},
    }


def warmup(rates: list[float]) -> dict[str, Any]:
    """A quarter of each rate for two steps, then all of it."""
    lowest = [rate / 4 for rate in rates]
    params = {"warmup_min_lr": lowest, "warmup_max_lr": rates, "warmup_num_steps": 2}
    return {"type": "WarmupLR", "params": params}

"""From 0.17.6, bf16 without ZeRO trains with the optimizers that were written for fp16."""

from __future__ import annotations

from typing import Any


def borrows_fp16_optimizer(engine: Any) -> bool:
    """Before 0.18.5 so does ZeRO-1 with float32 accumulation, through a clash of two constants."""
    return bool(engine.bfloat16_enabled()) and hasattr(engine.optimizer, "overflow_checker")

"""DeepSpeed 0.16 gave its engine a `no_sync`, and accelerate began to call it."""

from __future__ import annotations

import sys
from typing import Any

NO_SYNC = "accelerate.accelerator:Accelerator.no_sync"


def accumulates_by_itself(accelerator: Any, model: Any) -> bool:
    """Whether `model` is an engine that knows which micro-batches to reduce and step at."""
    engine_class = getattr(sys.modules.get("deepspeed"), "DeepSpeedEngine", ())
    if not (accelerator.use_distributed and isinstance(model, engine_class)):
        return False
    return bool(model.gradient_accumulation_steps() > 1)

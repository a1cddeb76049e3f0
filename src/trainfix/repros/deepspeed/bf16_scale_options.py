"""Read a config whose `bf16` section was copied from an `fp16` one."""

from __future__ import annotations

import importlib
from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(lambda: importlib.import_module("deepspeed"))
SCALING = {"loss_scale": 0, "initial_scale_power": 10, "loss_scale_window": 1000, "hysteresis": 2}


def uses_bf16(**options: Any) -> bool:
    from deepspeed.runtime.config import DeepSpeedConfig

    config = DeepSpeedConfig({"train_batch_size": 1, "bf16": {"enabled": True, **options}})
    section = getattr(config, "bfloat16_config", None)
    return bool(section.enabled if section else config.bfloat16_enabled)


@repro.case("loss scale options")
def copied(rank: Rank) -> None:
    require(uses_bf16(**SCALING), "bf16 is off")


@repro.case("a plain section, and one with a misspelt key", healthy=True)
def healthy(rank: Rank) -> list[bool]:
    require(uses_bf16(), "bf16 is off")
    try:
        return [uses_bf16(enable=False)]
    except ValueError:
        return []

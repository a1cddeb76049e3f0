"""Take ZeRO-3's hooks off and put them back between steps, as libraries do to generate."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.deepspeed.driver import add_named
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
ZERO3 = STOCK._replace(stage=3)


def restore_hooks(engine: Any, first_step: int) -> None:
    if engine.global_steps >= first_step:
        offload = engine.optimizer.parameter_offload
        for handles in (offload.forward_hooks, offload.backward_hooks):
            while handles:
                handles.pop().remove()
        renamed = hasattr(offload, "_register_deepspeed_module")
        name = "_register_deepspeed_module" if renamed else "_register_hooks_recursively"
        getattr(offload, name)(engine.module)


at_once, later = (partial(restore_hooks, first_step=step) for step in (0, 3))
add_named(repro, "before every step", ZERO3, before_forward=at_once)
add_named(repro, "once the trace is complete", ZERO3, before_forward=later, healthy=True)

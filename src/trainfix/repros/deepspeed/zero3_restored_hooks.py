"""Take ZeRO-3's hooks off and put them back between steps, as libraries do to generate."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_start.prepare)


def restore_hooks(engine: Any, first_step: int) -> None:
    if engine.global_steps >= first_step:
        offload = engine.optimizer.parameter_offload
        for handles in (offload.forward_hooks, offload.backward_hooks):
            while handles:
                handles.pop().remove()
        renamed = hasattr(offload, "_register_deepspeed_module")
        name = "_register_deepspeed_module" if renamed else "_register_hooks_recursively"
        getattr(offload, name)(engine.module)


repro.case("before every step", ranks=2)(
    partial(_custom.train, before_forward=partial(restore_hooks, first_step=0))
)
repro.case("once the trace is complete", ranks=2, healthy=True)(
    partial(_custom.train, before_forward=partial(restore_hooks, first_step=3))
)

"""Plain ZeRO training. One rank, because old gloo lacks a collective that DeepSpeed needs."""

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.deepspeed._setup import Setup
from trainfix.repros.deepspeed._support import able_to_run
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(_start.prepare)
FLOAT32_ZERO = able_to_run(Setup())
GLOO_GATHERS = releases("torch", since="2.3")


def with_idle_weights() -> training.Net:
    """The count must leave out a frozen weight and an unused one."""
    model = training.Net()
    model.layers[1].requires_grad_(False)
    model.unused = training.Layer(seed=9)
    return model


for stage, when in ((1, FLOAT32_ZERO), (2, FLOAT32_ZERO), (3, GLOO_GATHERS)):
    repro.case(f"ZeRO-{stage}", when=when)(
        partial(_custom.train, make_model=with_idle_weights, stage=stage, accumulation=2)
    )
repro.case("without ZeRO", healthy=True)(partial(_custom.train, stage=0))

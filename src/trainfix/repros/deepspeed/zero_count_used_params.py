"""Plain ZeRO training. One rank, because old gloo lacks a collective that DeepSpeed needs."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._engine import add_named
from trainfix.repros.deepspeed._setup import STOCK, Setup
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
    setup = STOCK._replace(stage=stage, ranks=1, accumulation=2)
    add_named(repro, f"ZeRO-{stage}", setup, with_idle_weights, when=when)
add_named(repro, "without ZeRO", STOCK._replace(stage=0, ranks=1), healthy=True)

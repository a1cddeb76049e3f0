"""Destroy bf16 engines, with an optimizer and without."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(_start.prepare)
BF16 = {"bf16": {"enabled": True}, "data_types": {"grad_accum_dtype": "fp32"}}


@repro.case("a reference model", when=releases("deepspeed", since="0.7.6"))
def without_optimizer(rank: Rank) -> None:
    deepspeed = _start.join(rank)
    engine = deepspeed.initialize(model=training.Net(), config={**_custom.config(0), **BF16})[0]
    engine.destroy()
    error = abs(engine.module(0, 0).item() - training.Net()(0, 0).item())
    require(error < 1e-5, "the model changed")
    debug = deepspeed.utils.debug
    if hasattr(debug, "debug_clear_module_and_param_names"):
        require(not debug.param_names, "the engine's own part of destroy did not run")


@repro.case("a model in training", healthy=True, when=releases("deepspeed", since="0.14.5"))
def with_optimizer(rank: Rank) -> str:
    model, config = training.Net(), {**_custom.config(1), **BF16}
    engine = _start.join(rank).initialize(model=model, optimizer=_custom.sgd(model), config=config)
    engine[0].destroy()
    linked = [one for one in model.parameters() if getattr(one, "_hp_mapping", None)]
    require(not linked, "the weights still refer to the optimizer's copies")
    return training.digest(training.weights_of(model))

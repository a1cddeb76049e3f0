"""Destroy bf16 engines, with an optimizer and without."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(startup.prepare)
BF16 = STOCK._replace(ranks=1, precision="bf16-fp32-sum")


@repro.case("a reference model", when=releases("deepspeed", since="0.7.6"))
def without_optimizer(rank: Rank) -> None:
    deepspeed = startup.join(rank)
    engine = startup.initialize(models.Net(), driver.config_of(BF16._replace(stage=0)))
    engine.destroy()
    error = abs(engine.module(0, 0).item() - models.Net()(0, 0).item())
    require(error < 1e-5, "the model changed")
    debug = deepspeed.utils.debug
    if hasattr(debug, "debug_clear_module_and_param_names"):
        require(not debug.param_names, "the engine's own part of destroy did not run")


@repro.case("a model in training", healthy=True, when=releases("deepspeed", since="0.14.5"))
def with_optimizer(rank: Rank) -> str:
    startup.join(rank)
    model = models.Net()
    driver.start(BF16._replace(stage=1), lambda: model).destroy()
    linked = [
        parameter for parameter in model.parameters() if getattr(parameter, "_hp_mapping", None)
    ]
    require(not linked, "the weights still refer to the optimizer's copies")
    return training.digest(training.weights_of(model))

"""A job in which Muon must follow its rule, or be refused by name before it steps."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.errors import TrainfixError
from trainfix.repros import training
from trainfix.repros.deepspeed import _eager, _muon
from trainfix.repros.jobs.deepspeed import driver, masters, startup
from trainfix.repros.jobs.job import STOCK, Job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def reproducer(patch_id: str, **options: Any) -> Reproducer:
    repro = Reproducer(startup.prepare)
    case = partial(repro.case, when=releases("deepspeed", since="0.17.6"))
    faulty, healthy = STOCK._replace(ranks=1, **options), STOCK._replace(ranks=1)
    case(str(faulty))(partial(_train, job=faulty, patch_id=patch_id))
    case(str(healthy), healthy=True)(partial(_muon.train, job=healthy, depth=1))
    return repro


def _train(rank: Rank, job: Job, patch_id: str) -> None:
    startup.join(rank)
    _eager.never_compile()
    model = _muon.Stack(1)
    for weight in model.parameters():
        vars(weight)["use_muon"] = True
    options = {"lr": _muon.RATE, "momentum": _muon.MOMENTUM, "weight_decay": 0.0}
    config = {**driver.config_of(job), "optimizer": {"type": "Muon", "params": options}}
    config["zero_optimization"]["reduce_scatter"] = False  # with it, 0.19.3 refuses offload
    try:
        engine = startup.initialize(model, config, model_parameters=list(model.parameters()))
    except Exception as error:
        if "Muon cannot be used" in str(error):  # DeepSpeed's own refusal, in 0.19.7
            return
        raise
    try:
        for step in range(_muon.STEPS):
            engine.backward(engine(step, rank.number))
            engine.step()
    except TrainfixError as error:
        require(patch_id in str(error) and not engine.global_steps, f"it stopped with: {error}")
        return
    got = masters.master_weights(model, engine.optimizer)
    first, want = training.weights_of(_muon.Stack(1)), _muon._trained_plainly(job, 1)
    training.require_same_update(got, want, first, _muon.TOLERANCE)

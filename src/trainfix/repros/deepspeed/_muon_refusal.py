"""A job in which Muon must follow its rule, or be refused by name before it steps."""

from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.core.errors import TrainfixError
from trainfix.repros.deepspeed import _muon
from trainfix.repros.jobs.deepspeed import driver, startup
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
    try:
        engine = _muon.start(rank, job, 1, reduce_scatter=False)  # with it, 0.19.3 refuses offload
    except Exception as error:
        if "Muon cannot be used" in str(error):  # DeepSpeed's own refusal, in 0.19.7
            return
        raise
    try:
        driver.advance(engine, rank, job, range(_muon.STEPS))
    except TrainfixError as error:
        require(patch_id in str(error) and not engine.global_steps, f"it stopped with: {error}")
        return
    _muon.check(engine, job, 1)

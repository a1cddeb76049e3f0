from __future__ import annotations

import importlib
import math
from functools import partial

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(partial(importlib.import_module, "transformers.optimization"))
WARM_UP = 2


def rates(rank: Rank, timescale: int | None) -> list[float]:
    from transformers import get_scheduler

    optimizer, got = torch.optim.SGD([torch.nn.Parameter(torch.ones(1))], lr=1.0), []
    options = {"scheduler_specific_kwargs": {"timescale": timescale}} if timescale else {}
    scheduler = get_scheduler("inverse_sqrt", optimizer, WARM_UP, **options)
    scale = timescale or WARM_UP
    for step in range(8):
        got.append(optimizer.param_groups[0]["lr"])
        want = step / WARM_UP if step < WARM_UP else math.sqrt(scale / (scale + step - WARM_UP))
        require(math.isclose(got[-1], want), f"step {step} has the rate {got[-1]}, not {want}")
        optimizer.step()
        scheduler.step()
    return got


repro.case("a timescale", when=releases("transformers", since="4.36"))(partial(rates, timescale=9))
repro.case("none", healthy=True)(partial(rates, timescale=None))

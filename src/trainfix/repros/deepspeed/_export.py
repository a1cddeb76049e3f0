"""Export a ZeRO checkpoint, and compare with the trained model's own state."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, require


def export(
    rank: Rank,
    stage: int,
    frozen: bool = False,
    tied: bool = False,
    kind: Any = models.Net,
    count: int | None = None,
) -> str:
    """count: the value of an integer buffer."""

    def make_model() -> Any:
        model = kind()
        model.register_buffer("scale", torch.ones(2))
        if count is not None:
            model.register_buffer("count", torch.tensor([count]))
        model.layers[0].requires_grad_(not frozen)
        if tied:  # not always to the first, which 0.9.0 takes any second name for
            model.layers[3].weight = model.layers[0 if frozen else 1].weight
        return model

    startup.join(rank)
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    job = STOCK._replace(stage=stage, ranks=rank.world_size)
    engine, folder = driver.start(job, make_model), str(rank.scratch / "checkpoint")
    driver.advance(engine, rank, job, range(1))
    engine.save_checkpoint(folder)
    torch.distributed.barrier()
    got = get_fp32_state_dict_from_zero_checkpoint(folder)
    whole = startup.full_weights(engine.module)
    first_names = {id(parameter): name for name, parameter in engine.module.named_parameters()}
    own = torch.nn.Module.state_dict(engine.module, keep_vars=True)
    want = {
        name: whole.get(first_names.get(id(weight), ""), weight).cpu()
        for name, weight in own.items()
    }
    require(set(got) == set(want), f"the export has {sorted(got)}, and not {sorted(want)}")
    other = [name for name in want if not got[name].to(want[name].dtype).equal(want[name])]
    require(not other, f"it exports other values for {other}")
    return training.digest({name: weight.detach() for name, weight in got.items()})

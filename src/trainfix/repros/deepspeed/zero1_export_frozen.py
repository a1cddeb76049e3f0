"""Export a ZeRO checkpoint, and compare with the trained model's own state."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def export(rank: Rank, stage: int, frozen: bool, tied: bool = False) -> str:
    def make_model() -> training.Net:
        model = training.Net()
        model.register_buffer("scale", torch.ones(2))
        model.layers[0].requires_grad_(not frozen)
        if tied:
            model.layers[3].weight = model.layers[0].weight
        return model

    _start.join(rank)
    from deepspeed.utils.zero_to_fp32 import get_fp32_state_dict_from_zero_checkpoint

    setup, folder = STOCK._replace(stage=stage, ranks=1), str(rank.scratch / "checkpoint")
    engine = _engine.start(setup, make_model)
    _engine.advance(engine, rank, setup, range(1))
    engine.save_checkpoint(folder)
    got, want = get_fp32_state_dict_from_zero_checkpoint(folder), engine.module.state_dict()
    require(set(got) == set(want), f"the export has {sorted(got)}, and not {sorted(want)}")
    require(training.digest(got) == training.digest(want), "it exports other values")
    return training.digest(got)


repro = Reproducer(_start.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.9.1"))
case("a frozen layer")(partial(export, stage=1, frozen=True))
case("a frozen and tied layer")(partial(export, stage=1, frozen=True, tied=True))
case("nothing frozen", healthy=True)(partial(export, stage=1, frozen=False, tied=True))
case("ZeRO-2", healthy=True)(partial(export, stage=2, frozen=True))

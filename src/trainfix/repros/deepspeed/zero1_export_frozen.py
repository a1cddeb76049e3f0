"""Export a ZeRO checkpoint, and compare with the trained model's own state."""

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


class Renaming(training.Net):
    """Its state has other names than its weights, as under torch's `checkpoint_wrapper`."""

    def state_dict(self, *args: Any, **kwargs: Any) -> Any:
        state = super().state_dict(*args, **kwargs)
        return {name.replace("layers", "blocks"): one for name, one in state.items()}


def export(
    rank: Rank, stage: int, frozen: bool, tied: bool = False, kind: Any = training.Net
) -> str:
    def make_model() -> Any:
        model = kind()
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
    got = get_fp32_state_dict_from_zero_checkpoint(folder)
    own = torch.nn.Module.state_dict(engine.module)
    want = {name: one.cpu() for name, one in own.items()}
    require(set(got) == set(want), f"the export has {sorted(got)}, and not {sorted(want)}")
    require(all(got[name].equal(want[name]) for name in want), "it exports other values")
    return training.digest({name: one.detach() for name, one in got.items()})


repro = Reproducer(_start.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.10.0"))  # older ones refuse ZeRO-1
case("a frozen layer")(partial(export, stage=1, frozen=True))
case("a frozen and tied layer")(partial(export, stage=1, frozen=True, tied=True))
case("nothing frozen", healthy=True)(partial(export, stage=1, frozen=False))
case("a trained and tied layer", healthy=True, when=releases("deepspeed", since="0.10.1"))(
    partial(export, stage=1, frozen=False, tied=True)  # before, the export has its first name only
)
case("a renamed state", healthy=True)(partial(export, stage=1, frozen=False, kind=Renaming))
case("ZeRO-2", healthy=True)(partial(export, stage=2, frozen=True))

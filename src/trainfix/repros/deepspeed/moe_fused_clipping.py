"""A step of SGD whose gradients are clipped must have the length `rate * clip`."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, masters, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

TOKENS, RATE = 16, 0.5


def fused_sgd(groups: Any) -> Any:
    """DeepSpeed picks its wrapper by the class. FusedAdam's own step needs a compiled kernel."""
    from deepspeed.ops.adam import FusedAdam

    class Fused(torch.optim.SGD, FusedAdam):
        def __init__(self) -> None:
            defaults = torch.optim.SGD([torch.zeros(1)], lr=RATE).defaults
            torch.optim.Optimizer.__init__(self, groups, defaults)

    return Fused()


def train(rank: Rank, clip: float) -> str:
    deepspeed = startup.join(rank)
    _eager.never_compile()
    from deepspeed.moe import layer, utils

    if not torch.cuda.is_available():  # before 0.19.2, the norm crashes on the CPU's own
        as_on_a_gpu = partial(torch.tensor, dtype=torch.float32)
        type(deepspeed.get_accelerator()).FloatTensor = property(lambda _: as_on_a_gpu)
    torch.manual_seed(0)
    moe = layer.MoE(models.WIDTH, models.Layer(0), 2, 1, min_capacity=TOKENS, use_rts=False)
    everything = {"params": list(moe.parameters()), "name": "all"}
    groups = utils.split_params_into_different_moe_groups_for_optimizer(everything)
    config = driver.config_of(STOCK._replace(stage=0, precision="fp16"))
    config["fp16"].update(loss_scale=0, initial_scale_power=7)  # a static one crashes on 0.14
    engine = startup.initialize(
        moe, {**config, "gradient_clipping": clip}, optimizer=fused_sgd(groups)
    )
    before = {
        name: weight.clone()
        for name, weight in masters.master_weights(moe, engine.optimizer).items()
    }
    tokens = torch.randn(1, TOKENS, models.WIDTH).to(engine.device)
    engine.backward(engine(tokens)[0].pow(2).mean())
    engine.step()
    after = masters.master_weights(moe, engine.optimizer)
    length = float(torch.cat([(after[name] - before[name]).flatten() for name in after]).norm())
    is_right = not clip or abs(length / (RATE * clip) - 1) < training.TOLERANCES[torch.float16]
    require(is_right, f"the step has length {length:.3g}, and not {RATE * clip:.3g}")
    return training.digest(after)


repro = Reproducer(startup.prepare)
case = partial(repro.case, when=releases("deepspeed", since="0.14.0"))
case("clipped")(partial(train, clip=0.01))
case("not clipped", healthy=True)(partial(train, clip=0.0))

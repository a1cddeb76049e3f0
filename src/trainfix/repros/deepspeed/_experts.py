"""One step of a mixture of two experts on two ranks, held to plain PyTorch."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

TOKENS, RATE = 16, 0.5
GATE = models.initial_weight(9)[:2]


def add_case(
    repro: Reproducer, name: str, stage: int, spread: int, clip: float = 0, healthy: bool = False
) -> None:
    """`spread` is the expert-parallel size."""
    when = releases("deepspeed", since="0.8.1" if stage else "0.6.0")  # before, it names "cuda"
    declare = repro.case(name, ranks=2, healthy=healthy, when=when)
    declare(partial(_train, stage=stage, spread=spread, clip=clip))


def _tokens(rank: int) -> torch.Tensor:
    return torch.randn(TOKENS, models.WIDTH, generator=torch.Generator().manual_seed(rank))


def _train(rank: Rank, stage: int, spread: int, clip: float) -> str:
    startup.join(rank)
    _eager.never_compile()
    from deepspeed.moe import layer, utils

    expert = models.Layer(0)
    moe = layer.MoE(models.WIDTH, expert, 2, spread, min_capacity=TOKENS, use_rts=False)
    local = moe.deepspeed_moe.experts.deepspeed_experts
    weights = {"gate": moe.deepspeed_moe.gate.wg.weight}
    for number, held in enumerate(local, rank.number if spread == 2 else 0):
        weights[f"expert {number}"] = held.weight
    for name, weight in weights.items():
        weight.data.copy_(_first_weights()[name])
    everything = {"params": list(moe.parameters()), "name": "all"}
    groups = utils.split_params_into_different_moe_groups_for_optimizer(everything)
    job = STOCK._replace(stage=stage, contiguous=True)
    config = {**driver.config_of(job), "gradient_clipping": clip}
    engine = startup.initialize(moe, config, optimizer=torch.optim.SGD(groups, lr=RATE))
    engine.backward(engine(_tokens(rank.number)[None].to(engine.device))[0].pow(2).mean())
    engine.step()
    got = {name: weight.detach().cpu() for name, weight in weights.items()}
    want = {name: weight for name, weight in _stepped_plainly(clip).items() if name in got}
    rounded = stage and startup.SENDS_FP16.covers_installed()
    tolerance = training.TOLERANCES[torch.float16 if rounded else torch.float32]
    training.require_same_update(got, want, _first_weights(), tolerance)
    return training.digest(got)


def _first_weights() -> training.Weights:
    experts = {f"expert {number}": models.initial_weight(number) for number in range(2)}
    return {"gate": GATE.clone(), **experts}


def _stepped_plainly(clip: float) -> training.Weights:
    weights = {name: weight.requires_grad_() for name, weight in _first_weights().items()}
    tokens = torch.cat([_tokens(0), _tokens(1)])
    share, chosen = (tokens @ weights["gate"].T).softmax(dim=1).max(dim=1)
    first, second = (torch.tanh(tokens @ weights[f"expert {number}"]) for number in range(2))
    (share[:, None] * torch.where(chosen[:, None] == 0, first, second)).pow(2).mean().backward()
    training.plain_step(torch.optim.SGD(list(weights.values()), lr=RATE), None, clip or None)()
    return {name: weight.detach() for name, weight in weights.items()}

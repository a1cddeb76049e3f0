"""ZeRO with optimizers that a step on zero gradients changes."""

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _engine, _reference, _start
from trainfix.repros.deepspeed._setup import STEPS, STOCK, Setup
from trainfix.repros.kit.reproducer import Rank, releases

STEPPED = Setup(startup_step=True)

repro = _engine.reproducer(
    STEPPED._replace(stage=1),
    STEPPED._replace(stage=2, optimizer="adamw", groups="undecayed", resume=True),
    STEPPED._replace(stage=3, optimizer="adamw"),
    STEPPED._replace(stage=1, optimizer="adamw", precision="bf16-fp32-sum"),
    healthy=STEPPED._replace(groups="undecayed"),
)


@repro.case("state of no weight", ranks=2, healthy=True, when=releases("deepspeed", since="0.4.0"))
def with_a_state_of_its_own(rank: Rank) -> str:
    """Some optimizers keep a bare tensor in `state`, beside each weight's dict, or no betas."""
    _start.join(rank)
    model = training.Net()
    optimizer: Any = torch.optim.SGD(model.parameters(), lr=0.5)
    optimizer.state["calls"] = torch.zeros(1)
    optimizer.param_groups[0]["betas"] = None
    engine = _start.initialize(model, _engine.config_of(STOCK), optimizer=optimizer)
    _engine.advance(engine, rank, STOCK, range(STEPS))
    got = _start.full_weights(model)
    _reference.require_plain_weights(got, STOCK, training.Net)
    return training.digest(got)

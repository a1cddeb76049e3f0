"""ZeRO with optimizers that a step on zero gradients changes."""

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, reference, startup
from trainfix.repros.jobs.job import STEPS, STOCK, deepspeed_job
from trainfix.repros.kit.reproducer import Rank, releases

STEPPED = deepspeed_job(startup_step=True)

repro = driver.reproducer(
    STEPPED._replace(stage=1),
    STEPPED._replace(stage=2, optimizer="adamw", decay=False, resume="step"),
    STEPPED._replace(stage=3, optimizer="adamw"),
    STEPPED._replace(stage=1, optimizer="adamw", precision="bf16-fp32-sum"),
    healthy=STEPPED._replace(decay=False),
)


@repro.case("state of no weight", ranks=2, healthy=True, when=releases("deepspeed", since="0.4.0"))
def with_a_state_of_its_own(rank: Rank) -> str:
    """Some optimizers keep a bare tensor in `state`, beside each weight's dict, or no betas."""
    startup.join(rank)
    model = models.Net()
    optimizer: Any = torch.optim.SGD(model.parameters(), lr=0.5)
    optimizer.state["calls"] = torch.zeros(1)
    optimizer.param_groups[0]["betas"] = None
    engine = startup.initialize(model, driver.config_of(STOCK), optimizer=optimizer)
    driver.advance(engine, rank, STOCK, range(STEPS))
    got = startup.full_weights(model)
    reference.require_plain_weights(got, STOCK, models.Net)
    return training.digest(got)

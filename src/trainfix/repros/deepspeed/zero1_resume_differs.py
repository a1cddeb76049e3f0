"""Resume ZeRO half way through a schedule, and compare with the run that never stopped."""

import torch

from trainfix.repros.deepspeed._resume import STATEFUL, add_case
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

IN_FLOAT32 = releases("deepspeed", since="0.4.0")  # earlier, ZeRO takes only fp16

repro = Reproducer(startup.prepare)
add_case(repro, "ZeRO-1", STATEFUL._replace(stage=1))
add_case(repro, "ZeRO-2, warming up", STATEFUL._replace(stage=2, scheduler="WarmupLR"))
add_case(repro, "no schedule", STATEFUL._replace(stage=1, scheduler="none"), healthy=True)


@repro.case("a new rate, without the optimizer's state", healthy=True, when=IN_FLOAT32)
def keep_the_new_rate(rank: Rank) -> float:
    startup.join(rank)
    job = STATEFUL._replace(stage=2)
    engines = []
    for rate in (0.5, 0.125):
        model = models.Net()
        optimizer = torch.optim.SGD(model.parameters(), lr=rate)
        scheduler = torch.optim.lr_scheduler.StepLR(optimizer, step_size=100)
        options = {"optimizer": optimizer, "lr_scheduler": scheduler}
        engines.append(startup.initialize(model, driver.config_of(job), **options))
    first, second = engines
    driver.advance(first, rank, job, range(2))
    first.save_checkpoint(str(rank.scratch), tag="half")
    second.load_checkpoint(str(rank.scratch), tag="half", load_optimizer_states=False)
    rate = float(second.get_lr()[0])
    require(rate == 0.125, f"the script's rate of 0.125 became {rate}")
    return rate

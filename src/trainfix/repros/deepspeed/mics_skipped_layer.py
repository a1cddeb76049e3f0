"""MiCS on two replicas, with a layer that only a step's first micro-batch uses."""

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.deepspeed import _eager
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, optimizers, reference, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, releases

JOB = STOCK._replace(stage=3, accumulation=2, prefetch="bucket", bucket=1000)


class Skipping(models.Net):
    def transform(self, hidden: torch.Tensor, micro_step: int, rank: int) -> torch.Tensor:
        for number, layer in enumerate(self.layers):
            hidden = hidden if number == 1 and micro_step % 2 else layer(hidden)
        return hidden


def train(rank: Rank, kind: "type[models.Net]") -> str:
    deepspeed = startup.join(rank)
    if not hasattr(deepspeed.zero, "MiCS_Init"):
        raise CannotRun("this release has no MiCS")
    _eager.never_compile()
    config = driver.config_of(JOB)
    config["zero_optimization"].update(mics_shard_size=1, stage3_prefetch_bucket_size=0)
    with deepspeed.zero.MiCS_Init(config_dict_or_path=config):
        model = kind()
    engine = startup.initialize(model, config, optimizer=optimizers.optimizer_of(model, JOB))
    rank.must_end_within(20)
    try:
        driver.advance(engine, rank, JOB, range(STEPS))
    except RuntimeError as error:
        if "gloo does not" in str(error) and "oalescing" in str(error):
            raise CannotRun("MiCS coalesces its collectives, which needs a GPU a rank") from error
        raise
    got = {  # each replica's shard is the whole weight
        name: vars(weight)["ds_tensor"].view(models.WIDTH, -1).cpu()
        for name, weight in model.named_parameters()
    }
    reference.require_plain_weights(got, JOB, kind)
    return training.digest(got)


repro = Reproducer(startup.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.14.1"))
case("the last micro-batch skips a layer")(partial(train, kind=Skipping))
case("every layer is used", healthy=True)(partial(train, kind=models.Net))

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.trainer import check, new_trainer
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(trainer_deepspeed.prepare)


class Regression(torch.nn.Module):
    def __init__(self, casts: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.casts = torch.nn.Linear(4, 1), casts

    def forward(self, values: Any) -> Any:
        return {"loss": self.layer(values.float() if self.casts else values).pow(2).mean()}


def regress(rank: Rank, casts: bool, **precision: Any) -> str:
    job = zero_job(stage=0)
    config = trainer_deepspeed.join(rank, job)["deepspeed"]
    del config["bf16"], config["fp16"]
    values = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))
    rows = [{"values": row} for row in values]
    trainer = new_trainer(rank, job, Regression(casts), rows, deepspeed={**config, **precision})
    return check(trainer, lambda model, batch: model(**batch)["loss"])


repro.case("a model that casts its input")(partial(regress, casts=True))
repro.case("one that does not")(partial(regress, casts=False))
repro.case("fp16 is turned off", healthy=True)(
    partial(regress, casts=False, fp16={"enabled": False})
)

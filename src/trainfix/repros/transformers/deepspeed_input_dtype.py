from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers import _trainer
from trainfix.repros.transformers import _whole_batch as whole

repro = Reproducer(_trainer.prepare_with_deepspeed)


class Regression(torch.nn.Module):
    def __init__(self, casts: bool) -> None:
        super().__init__()
        torch.manual_seed(0)
        self.layer, self.casts = torch.nn.Linear(4, 1), casts

    def forward(self, values: Any) -> Any:
        return {"loss": self.layer(values.float() if self.casts else values).pow(2).mean()}


def train(rank: Rank, casts: bool, **config: Any) -> str:
    startup.join(rank)
    values = torch.randn(2, 4, generator=torch.Generator().manual_seed(0))
    config.update(train_micro_batch_size_per_gpu=1, gradient_clipping=0.0)
    config["zero_optimization"] = {"stage": 0}
    options: dict[str, Any] = {"deepspeed": config, "gradient_accumulation_steps": 1}
    rows = [{"values": row} for row in values]
    trainer = whole.new_trainer(rank, Regression(casts), rows, **options)
    return whole.check(trainer, lambda model, batch: model(**batch)["loss"])


repro.case("a model that casts its input")(partial(train, casts=True))
repro.case("one that does not")(partial(train, casts=False))
repro.case("fp16 is turned off", healthy=True)(partial(train, casts=False, fp16={"enabled": False}))

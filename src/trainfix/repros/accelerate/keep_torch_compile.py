"""Train with Trainer, and compare with a plain PyTorch loop."""

from __future__ import annotations

import torch

from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.trainer import prepare, train
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(prepare)
repro.case("train")(train)


@repro.case("unwrap a compiled model", when=releases("transformers", since="4.52"))
def compiled(rank: Rank) -> None:
    model = torch.nn.Linear(1, 1)
    got = new_accelerator(rank).unwrap_model(torch.compile(model), keep_torch_compile=False)
    require(got is model, "it is still compiled")


@repro.case("without the argument", healthy=True)
def healthy(rank: Rank) -> str:
    return type(new_accelerator(rank).unwrap_model(torch.compile(torch.nn.Linear(1, 1)))).__name__

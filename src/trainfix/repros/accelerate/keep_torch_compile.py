"""Train with Trainer, and compare with a plain PyTorch loop."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)
repro.case("train")(_trainer.train)


def accelerator() -> Any:
    from accelerate import Accelerator

    _trainer.stay_in_one_process()
    return Accelerator(cpu=True)


@repro.case("unwrap a compiled model", when=releases("transformers", since="4.52"))
def compiled(rank: Rank) -> None:
    model = torch.nn.Linear(1, 1)
    got = accelerator().unwrap_model(torch.compile(model), keep_torch_compile=False)
    require(got is model, "it is still compiled")


@repro.case("without the argument", healthy=True)
def healthy(rank: Rank) -> str:
    return type(accelerator().unwrap_model(torch.compile(torch.nn.Linear(1, 1)))).__name__

"""Resume an fp16 run whose loss scale has come down, and compare with the unbroken one."""

from __future__ import annotations

import os
from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import arguments, checkpoint, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)
STEPS: dict[str, Any] = {"max_steps": 9, "save_steps": 6}


class Steep(torch.nn.Module):
    """Its gradient overflows in float16 until the scale has been halved four times."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, row: torch.Tensor) -> Any:
        return {"loss": (self.weight.half().float() * row).mean()}


def train(rank: Rank, fp16: bool, resume_at: int | None = None) -> str:
    from transformers import Trainer

    args = arguments(rank, trainer_job(precision="fp16" if fp16 else "fp32"), **STEPS)
    trainer = Trainer(Steep(), args, train_dataset=[{"row": 8.0}] * 16)  # with its own first scale
    return trained(trainer, checkpoint(rank, resume_at))


def resume(rank: Rank, fp16: bool) -> str:
    unbroken = train(rank, fp16)
    resumed = train(rank, fp16, 6)
    require(resumed == unbroken, "the resumed run differs")
    return unbroken


@repro.case("fp16")
def half(rank: Rank) -> None:
    resume(rank, fp16=True)
    saved = torch.load(rank.scratch / "run" / "checkpoint-6" / "scaler.pt", weights_only=True)
    require(saved["scale"] == 2**12, f"the saved state is {saved}")


@repro.case("an unbroken fp16 run", healthy=True)
def unbroken(rank: Rank) -> str:
    return train(rank, fp16=True)


@repro.case("a script's own file of that name, and a damaged one", healthy=True)
def foreign(rank: Rank) -> list[str]:
    train(rank, fp16=True)
    folder = rank.scratch / "run" / "checkpoint-6"
    torch.save({"scaler": {"scale": 2.0}}, folder / "scaler.pt")
    own = train(rank, True, 6)
    (folder / "scaler.pt").write_bytes(b"cut off")
    return [own, train(rank, True, 6)]


@repro.case("float32", healthy=True)
def healthy(rank: Rank) -> Any:
    return [resume(rank, fp16=False), sorted(os.listdir(rank.scratch / "run" / "checkpoint-6"))]

"""Resume an fp16 run whose loss scale has come down, and compare with the unbroken one."""

from __future__ import annotations

import os
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import CannotRun, Rank, Reproducer, require
from trainfix.repros.transformers._recording import prepare

repro = Reproducer(prepare)


class Steep(torch.nn.Module):
    """Its gradient overflows in float16 until the scale has been halved four times."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(1))

    def forward(self, row: torch.Tensor) -> Any:
        return {"loss": (self.weight.half().float() * row).mean()}


def train(rank: Rank, fp16: bool, checkpoint: str | None = None) -> str:
    from transformers import Trainer, TrainingArguments

    if not torch.cuda.is_available():
        raise CannotRun("Trainer scales the loss only on a GPU, and none is visible")
    os.environ.pop("LOCAL_RANK", None)  # else accelerate starts a process group
    steps = {"max_steps": 9, "save_steps": 6, "optim": "sgd", "learning_rate": 0.1}
    quiet = {"report_to": [], "disable_tqdm": True, "dataloader_pin_memory": False}
    arguments = TrainingArguments(str(rank.scratch), fp16=fp16, **steps, **quiet)
    model = Steep()
    Trainer(model, arguments, train_dataset=[{"row": 8.0}] * 128).train(checkpoint)
    return training.digest(training.weights_of(model))


def resume(rank: Rank, fp16: bool) -> str:
    unbroken = train(rank, fp16)
    resumed = train(rank, fp16, str(rank.scratch / "checkpoint-6"))
    require(resumed == unbroken, "the resumed run differs")
    return unbroken


@repro.case("fp16")
def half(rank: Rank) -> None:
    resume(rank, fp16=True)
    saved = torch.load(rank.scratch / "checkpoint-6" / "scaler.pt", weights_only=True)
    require(saved["scale"] == 2**12, f"the saved state is {saved}")


@repro.case("an unbroken fp16 run", healthy=True)
def unbroken(rank: Rank) -> str:
    return train(rank, fp16=True)


@repro.case("a script's own file of that name, and a damaged one", healthy=True)
def foreign(rank: Rank) -> list[str]:
    train(rank, fp16=True)
    folder = rank.scratch / "checkpoint-6"
    torch.save({"scaler": {"scale": 2.0}}, folder / "scaler.pt")
    own = train(rank, True, str(folder))
    (folder / "scaler.pt").write_bytes(b"cut off")
    return [own, train(rank, True, str(folder))]


@repro.case("float32", healthy=True)
def healthy(rank: Rank) -> Any:
    return [resume(rank, fp16=False), sorted(os.listdir(rank.scratch / "checkpoint-6"))]

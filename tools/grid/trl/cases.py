"""TRL's grid as a reproducer: each step must be plain PyTorch's on that step's rows."""

from __future__ import annotations

import gc
from typing import Any, Sequence

import torch

from tools.grid import choosing, pairwise
from trainfix.repros.jobs import trl
from trainfix.repros.jobs.job import Job, trl_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

_SINCE = {"SFT": "0", "DPO": "0", "GRPO": "0.15", "Reward": "0.12"}
CHOICES: dict[str, Sequence[Any]] = {
    "objective": [
        name for name in _SINCE if releases("trl", since=_SINCE[name]).covers_installed()
    ],
    "rows": ("even", "uneven"),
    "accumulation": (1, 2),
    "pads_with_eos": (False, True),
    "checkpointing": (False, True),
    "lora": (False, True),
    "resume": (None, "step"),
}
if torch.cuda.is_available():
    CHOICES["device"] = ("found", "data-parallel", "device-map")


def job_of(**row: Any) -> Job:
    return trl_job(batch=1 if row.get("device") == "data-parallel" else 2, **row)


def allowed(row: pairwise.Row) -> bool:
    objective = row.get("objective")
    refused = (
        # A reward is read at the last token that is not padding, and GRPO's texts never end.
        objective in ("GRPO", "Reward") and row.get("pads_with_eos"),
        objective == "GRPO" and row.get("device") == "data-parallel",  # its sampler counts one GPU
    )
    return not any(refused)


def prepare() -> None:
    trl.reproducer(*CHOICES["objective"]).prepare()
    trl.model_of(job_of(lora=True))
    gc.freeze()


def train(job: Job, rank: Rank) -> str:
    # Each GPU's thread would add its checkpointed gradients in an order that changes the last bits.
    with torch.autograd.set_multithreading_enabled(job.device != "data-parallel"):
        return trl.train(rank, job)


repro = Reproducer(prepare)
choosing.add_cases(repro, job_of, CHOICES, allowed, train)

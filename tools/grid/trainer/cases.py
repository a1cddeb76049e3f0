"""Trainer's grid as a reproducer: each step must be plain PyTorch's on that step's rows."""

from __future__ import annotations

import gc
import importlib
import tempfile
from typing import Any, Sequence

import torch

from tools.grid import choosing, pairwise
from trainfix.repros.jobs import language, trainer_deepspeed
from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.jobs.trainer import LOSSES
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

ON_GPUS = torch.cuda.is_available()
_NEEDS = {
    "mean-method": releases("transformers", since="4.46"),
    "mean-func": releases("transformers", since="4.46"),
    "count-func": releases("transformers", since="4.47.1"),  # 4.46 gives only some models a count
}
CHOICES: dict[str, Sequence[Any]] = {
    "model": ("llama", "gpt2", "t5", "classifier", "llava"),
    "loss": [loss for loss in LOSSES if loss not in _NEEDS or _NEEDS[loss].covers_installed()],
    "rows": ("even", "uneven", "unmasked"),
    "batch": (1, 2),
    "accumulation": (1, 3),
    "short_last_window": (False, True),
    "ranks": (1, 2),
    "checkpointing": (False, True),
    "lora": (False, True),
    "order": ("fixed", "random", "by-length"),
    "stage": (0, 2, 3),  # 0 is no DeepSpeed
    "resume": (None, "step"),
}
if ON_GPUS:
    CHOICES["device"] = ("found", "data-parallel", "device-map")
    CHOICES["precision"] = ("fp32", "bf16", "fp16")
    CHOICES["optimizer"] = ("sgd", "fused-sgd", "fused-adamw")
    CHOICES["overflow"] = (False, True)


def job_of(**row: Any) -> Job:
    # Else the schedule would show `accelerate-fused-step-skipped`.
    is_constant = row.get("overflow") and "fused" in row["optimizer"]
    scheduler: Any = "none" if is_constant else "linear"
    return trainer_job(scheduler=scheduler, deepspeed=bool(row.get("stage")), **row)


# The commonest jobs, which the pairs alone would seldom give.
COMMON = [
    job_of(model=model, rows=rows, batch=2, accumulation=3, order="random")
    for model in CHOICES["model"]
    for rows in ("even", "uneven")
]


def allowed(row: pairwise.Row) -> bool:
    has_ranks, has_deepspeed = row.get("ranks") == 2, bool(row.get("stage"))
    is_mixed = row.get("precision", "fp32") != "fp32" or row.get("overflow")
    refused = (
        row.get("short_last_window") and row.get("accumulation") == 1,
        row.get("device", "found") != "found" and (has_ranks or has_deepspeed),
        row.get("overflow") and row.get("precision", "fp16") != "fp16",
        has_deepspeed and is_mixed,  # ZeRO's own grid has half precision
        has_deepspeed and has_ranks and not ON_GPUS,  # accelerate would count one process
    )
    return not any(refused)


def prepare_every_model() -> None:
    trainer_deepspeed.prepare()
    importlib.import_module("peft")
    for model in CHOICES["model"]:  # the first one of each fills slow caches
        with tempfile.TemporaryDirectory() as folder:
            language.model_of(job_of(model=model)).save_pretrained(folder)
    gc.freeze()


def two_epochs(job: Job, rank: Rank) -> str:
    options = {"ddp_find_unused_parameters": False, "remove_unused_columns": False}
    return trainer_deepspeed.train(rank, job, num_train_epochs=2, **options)


repro = Reproducer(prepare_every_model)
choosing.add_cases(repro, job_of, CHOICES, allowed, two_epochs, COMMON)

"""The jobs on which every recipe of a program is run, their rows, and their right steps."""

from __future__ import annotations

import functools
import gc
import os
from typing import Any, Callable, Mapping, Sequence

import datasets
import torch
import transformers

from tools.downstream.programs import ACCUMULATED, CLIPPED, CONTROL
from tools.grid import choosing
from trainfix.repros import training
from trainfix.repros.jobs import texts, trainer, trl
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

STEPS = 2
CLIP_NORM = 0.05  # the gradients of a preference loss are small
JOBS = {
    CONTROL: trainer_job(batch=2),
    ACCUMULATED: trainer_job(batch=2, accumulation=4),
    CLIPPED: trainer_job(batch=2, accumulation=4, clipping=True),
}


def row(number: int) -> dict[str, str]:
    parts = texts.parts(number, even_prompts=True, even_answers=False)
    return {name: texts.text_of(part) for name, part in parts.items()}


def chat(number: int) -> dict[str, Any]:
    return {"messages": texts.chat(row(number)["prompt"], row(number)["chosen"])}


def unpaired(number: int) -> dict[str, Any]:
    is_good = number % 2 == 0
    answer = row(number)["chosen" if is_good else "rejected"]
    return {"prompt": row(number)["prompt"], "completion": answer, "label": is_good}


def arguments(rank: Rank, job: Job) -> dict[str, Any]:
    """Under the names of TrainingArguments, which all the programs share."""
    own = {"report_to": "none", "num_train_epochs": 1, "weight_decay": 0.0}
    settings = trainer.settings_of(rank, job, max_grad_norm=CLIP_NORM * job.clipping, **own)
    return {name: value for name, value in settings.items() if value is not None}


def reproducer(
    recipes: Mapping[str, Any],
    train: Callable[[Any, Job, Rank], str],
    imports: Callable[[], object] = lambda: None,
) -> Reproducer:
    """A case for each recipe and job."""

    def prepare() -> None:
        imports()
        gc.freeze()

    def run(recipe: Any, job: Job, rank: Rank) -> str:
        stay_in_one_process()
        for name in ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"):  # as if started by `python`
            del os.environ[name]
        datasets.config.HF_DATASETS_CACHE = rank.scratch / "datasets"
        transformers.set_seed(0)  # some programs shuffle their rows before Trainer seeds
        return train(recipe, job, rank)

    repro = Reproducer(prepare)
    cases = {
        f"{name}: {way}": functools.partial(run, recipe, job)
        for name, recipe in recipes.items()
        for way, job in JOBS.items()
    }
    for name in choosing.wanted(cases):
        repro.case(name, seconds=300)(cases[name])
    return repro


def require_plain_steps(
    trained: Any,
    model: Any,
    job: Job,
    micro_batches: Sequence[Any],
    loss_of_step: Callable[[Sequence[Any]], torch.Tensor],
    steps: int = STEPS,
) -> str:
    """Train `model`, which has the starting weights, and compare. Return a digest of `trained`."""
    size, wanted = job.accumulation, steps * job.accumulation
    require(len(micro_batches) == wanted, f"it ran {len(micro_batches)} of {wanted} micro-batches")
    windows = [micro_batches[first : first + size] for first in range(0, wanted, size)]
    got, clip_norm = training.weights_of(trained), CLIP_NORM if job.clipping else None
    digest = trl.require_plain_steps(got, model, windows, loss_of_step, clip_norm)
    if job.clipping:
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), CLIP_NORM)
        assert norm > 0.999 * CLIP_NORM, "this recipe's gradient is too small to be clipped"
    return digest

"""Lightning's driver, under either package name: fit a job, and hold it to plain PyTorch.

`package` is always the name of the module that holds `Trainer`.
"""

from __future__ import annotations

import importlib
import logging
import os
import random
import warnings
from itertools import chain
from typing import Any

import numpy
import torch
from torch.utils.data import DataLoader, DistributedSampler

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.jobs.job import Job, lightning_job
from trainfix.repros.kit.reproducer import CannotRun, Rank, require

EPOCHS, ROWS_A_BATCH = 3, 2
CLIP_NORM = 0.02  # below every gradient norm of these runs
PLATEAU = 1.0  # the metric, which never improves
PRECISIONS = {"fp32": "32-true", "fp64": "64-true", "bf16": "bf16-mixed", "fp16": "16-mixed"}
_AUTOCAST = {"bf16": torch.bfloat16, "fp16": torch.float16}
_SAVED = {"epoch": "epoch=1.ckpt", "step": "step=6.ckpt"}  # the second is inside the second epoch
_FIELDS = (
    *("accumulation", "short_last_window", "validation", "precision", "workers", "order"),
    *("optimizer", "scheduler", "clipping", "resume"),
)


def accelerator() -> str:
    """For a case that has a single rank."""
    return "cuda" if torch.cuda.is_available() else "cpu"


def trainer_for(package: str, job: Job | None = None, **options: Any) -> Any:
    """A quiet Trainer, on a GPU if there is one. `options` override the job's own."""
    job = job or lightning_job()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    usual = {
        "accelerator": accelerator(),
        "devices": 1,
        "accumulate_grad_batches": job.accumulation,
        "gradient_clip_val": CLIP_NORM if job.clipping else None,
        "val_check_interval": 0.5 if job.validation == "mid-epoch" else None,
        **({} if job.precision == "fp32" else {"precision": PRECISIONS[job.precision]}),
        **dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False),
    }
    return importlib.import_module(package).Trainer(**{**usual, **options})


def on_ranks(package: str, rank: Rank) -> dict[str, Any]:
    """Options for a Trainer that joins this case's ranks, and starts no process of its own."""
    if not torch.distributed.is_initialized():
        join_ranks(rank)
    os.environ["LOCAL_RANK"] = str(rank.number)
    return {
        "accelerator": torch.device(rank.device).type,
        "devices": rank.world_size,
        "strategy": "ddp",
        "plugins": importlib.import_module(
            f"{package}.plugins.environments"
        ).LightningEnvironment(),
    }


def check(package: str, job: Job, rank: Rank) -> str:
    """Each step must be plain PyTorch's on that step's rows, and a resume the unbroken run."""
    unbroken = fit(package, job, rank)
    got, start = training.weights_of(unbroken.net), training.weights_of(models.Net())
    seen, draws = (_of_every_rank(job, own) for own in (unbroken.seen, unbroken.draws))
    tolerance = training.TOLERANCES[_AUTOCAST.get(job.precision, torch.float32)]
    training.require_same_update(got, _train_plainly(job, _epochs_of(job, seen)), start, tolerance)
    if job.workers:  # the ranks themselves are seeded alike, by design
        every = [*chain(*draws)]
        require(len(set(every)) == len(every), "the workers repeat their random draws")
    if job.resume is None:
        return training.digest(got)
    resumed = fit(package, job, rank, str(rank.scratch / _SAVED[job.resume]))
    again = training.weights_of(resumed.net)
    named = [{f"resumed {name}": run[name] for name in run} for run in (again, got, start)]
    training.require_same_update(named[0], named[1], named[2], training.TOLERANCES[torch.float32])
    rest = unbroken.draws[len(unbroken.draws) - len(resumed.draws) :]
    require(resumed.draws == rest, "the resumed run's rows have other random draws")
    return training.digest(got) + training.digest(again)


def fit(package: str, job: Job, rank: Rank, resume: str | None = None) -> Any:
    """Return the trained module."""
    job.require_only(*_FIELDS)
    if job.precision == "fp16" and rank.device == "cpu":
        raise CannotRun("Lightning trains in fp16 only on a GPU")
    lightning, module = importlib.import_module(package), _module_for(package, job)
    lightning.seed_everything(1, workers=True)
    savers = []
    if job.resume and not resume:
        when = {"every_n_train_steps": 6} if job.resume == "step" else {}
        name = f"{{{job.resume}}}"
        savers = [lightning.callbacks.ModelCheckpoint(rank.scratch, name, save_top_k=-1, **when)]
    trainer = trainer_for(
        package,
        job,
        max_epochs=EPOCHS,
        limit_val_batches=0 if job.validation == "none" else None,
        callbacks=savers,
        enable_checkpointing=bool(savers),
        **(on_ranks(package, rank) if job.ranks > 1 else {}),
    )
    trainer.fit(module, _loader_for(job), DataLoader(range(2)), ckpt_path=resume)
    trainer.strategy.barrier()
    return module


class Rows(torch.utils.data.Dataset):
    """Each is its number, and a draw from each generator, which the loss does not use."""

    def __init__(self, job: Job) -> None:
        self.batches = 4 * job.accumulation + job.short_last_window  # of one rank in one epoch
        self.count = self.batches * ROWS_A_BATCH * job.ranks

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, number: int) -> Any:
        limit = 2**62
        draws = [torch.randint(limit, ()), numpy.random.randint(limit, dtype="int64")]
        return number, torch.tensor([*map(int, draws), random.randrange(limit)])


def _loader_for(job: Job) -> Any:
    rows = Rows(job)
    if job.order == "sampler" and job.ranks == 1:  # on several, Lightning supplies this one
        sampler = DistributedSampler(rows, 1, 0)
        return DataLoader(rows, ROWS_A_BATCH, sampler=sampler, num_workers=job.workers)
    shuffles = {"fixed": False, "sampler": True, "random": True}[job.order]
    return DataLoader(rows, ROWS_A_BATCH, shuffle=shuffles, num_workers=job.workers)


def _module_for(package: str, job: Job) -> Any:
    base: Any = importlib.import_module(package).LightningModule

    class Module(base):
        def __init__(self) -> None:
            super().__init__()
            self.net = models.Net()
            self.seen: list[list[int]] = []
            self.draws: list[int] = []

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            self.seen.append(batch[0].tolist())
            self.draws += batch[1].flatten().tolist()
            self.log("metric", PLATEAU)
            return torch.stack([self.net(row, 0) for row in self.seen[-1]]).mean()

        def validation_step(self, batch: Any, batch_idx: int) -> Any:
            return self.net(batch_idx, 0)

        def configure_optimizers(self) -> Any:
            optimizer = _optimizer_for(
                job, self.net, fused=job.optimizer.startswith("fused") or None
            )
            if job.scheduler == "none":
                return optimizer
            interval = "step" if job.scheduler == "step" else "epoch"
            scheduler = _scheduler_for(job, optimizer)
            return [optimizer], [
                {"scheduler": scheduler, "interval": interval, "monitor": "metric"}
            ]

    return Module()


def _optimizer_for(job: Job, net: models.Net, **kernel: Any) -> Any:
    if job.optimizer.endswith("adamw"):
        # With the usual eps, Adam would hide a gradient of the wrong size.
        return torch.optim.AdamW(net.parameters(), lr=0.02, eps=0.1, **kernel)
    return torch.optim.SGD(net.parameters(), 0.1, 0.5 * (job.optimizer == "momentum"), **kernel)


def _scheduler_for(job: Job, optimizer: Any) -> Any:
    if job.scheduler == "plateau":
        return torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, factor=0.5, patience=0)
    factor = {"none": 1, "step": 0.8, "epoch": 0.8}[job.scheduler]
    return torch.optim.lr_scheduler.ExponentialLR(optimizer, factor)


def _of_every_rank(job: Job, own: Any) -> list[Any]:
    gathered = [own] * job.ranks
    if job.ranks > 1:
        torch.distributed.all_gather_object(gathered, own)
    return gathered


def _epochs_of(job: Job, seen: list[Any]) -> list[list[list[int]]]:
    """The rows of each micro-batch of each epoch. Only their order is taken from the run."""
    batches, rows = [[*chain(*parts)] for parts in zip(*seen)], Rows(job)
    require(len(batches) == EPOCHS * rows.batches, f"it trained on {len(batches)} batches")
    epochs = _in_groups(batches, rows.batches)
    for epoch in epochs:
        require(sorted(chain(*epoch)) == [*range(len(rows))], f"an epoch's rows are {epoch}")
    require(job.order == "fixed" or epochs[0] != epochs[1], "the epochs have one order")
    return epochs


def _in_groups(items: list[Any], size: int) -> list[list[Any]]:
    return [items[first : first + size] for first in range(0, len(items), size)]


def _train_plainly(job: Job, epochs: list[list[list[int]]]) -> training.Weights:
    net = models.Net().to(torch.float64 if job.precision == "fp64" else torch.float32)
    optimizer = _optimizer_for(job, net)
    scheduler, is_by_step = _scheduler_for(job, optimizer), job.scheduler == "step"
    clip_norm = CLIP_NORM if job.clipping else None
    step = training.plain_step(optimizer, scheduler if is_by_step else None, clip_norm)

    def loss_of(row: int) -> Any:
        with torch.autocast("cpu", _AUTOCAST.get(job.precision), job.precision in _AUTOCAST):
            return net(row, 0)

    for epoch in epochs:
        windows = [[*chain(*window)] for window in _in_groups(epoch, job.accumulation)]
        training.train_plainly(net, step, windows, loss_of)
        if not is_by_step:
            scheduler.step(*[PLATEAU] * (job.scheduler == "plateau"))
    return training.weights_of(net)

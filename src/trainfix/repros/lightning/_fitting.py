"""A short `Trainer.fit` that tells which samples it trained on, under either package name."""

from __future__ import annotations

import importlib
import logging
import os
import warnings
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Callable

import torch
from torch.utils.data import DataLoader, DistributedSampler

from trainfix.patches.lightning._package import PACKAGES
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer

SAMPLES, BATCH_SIZE = 8, 2
BATCHES = SAMPLES // BATCH_SIZE


def for_each_package(declare: Callable[[str], Reproducer]) -> Callable[[str], Reproducer]:
    """`declare` is given the name of the module that holds `Trainer`."""
    return lru_cache(maxsize=None)(lambda library: declare(PACKAGES[library].trainer))


def reproducer(package: str) -> Reproducer:
    return Reproducer(partial(_prepare, package))


def _prepare(package: str) -> None:
    importlib.import_module(package)
    torch.optim.SGD([torch.ones(1)], lr=1)  # the first optimizer imports the compiler


def shuffled(shuffle: bool = True, **options: Any) -> Any:
    sampler = DistributedSampler(range(SAMPLES), num_replicas=1, rank=0, shuffle=shuffle)
    return DataLoader(range(SAMPLES), BATCH_SIZE, sampler=sampler, **options)


def order_of(epoch: int) -> list[int]:
    sampler = shuffled().sampler
    sampler.set_epoch(epoch)
    return list(sampler)


def recorder(package: str, folder: Path | None = None, estimates: bool = False) -> Any:
    """A model class. It saves into `folder` after each batch, validation and epoch."""
    base: Any = importlib.import_module(package).LightningModule

    class Recorder(base):
        def __init__(self, settings: object = None) -> None:
            super().__init__()
            self.save_hyperparameters(logger=False)
            self.weight = torch.nn.Parameter(torch.zeros(()))
            self.seen: list[Any] = []

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            self.seen += batch.tolist()
            return -self.weight

        def validation_step(self, batch: Any, batch_idx: int) -> None:
            pass

        def configure_optimizers(self) -> Any:
            rate = 1 / self.trainer.estimated_stepping_batches if estimates else 1
            return torch.optim.SGD(self.parameters(), lr=rate)

        def on_train_batch_end(self, *_: Any) -> None:
            self.save_as(f"step-{self.global_step}")

        def on_validation_end(self) -> None:
            self.save_as(f"validation-{self.global_step}")

        def on_train_epoch_end(self) -> None:
            self.save_as(f"epoch-{self.global_step // BATCHES}")

        def save_as(self, name: str) -> None:
            if folder is not None and not (folder / name).exists():
                self.trainer.save_checkpoint(folder / name)

    return Recorder


def on_ranks(package: str, rank: Rank) -> dict[str, Any]:
    """Options for a Trainer that joins this case's ranks, and starts no process of its own."""
    if not torch.distributed.is_initialized():
        join_ranks(rank)
    os.environ["LOCAL_RANK"] = str(rank.number)
    cluster = importlib.import_module(f"{package}.plugins.environments").LightningEnvironment()
    return {"devices": rank.world_size, "strategy": "ddp", "plugins": cluster}


def fit(
    package: str, model: Any, loader: Any, resume: Path | None = None, **options: Any
) -> list[Any]:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    validation = DataLoader(range(1)) if "val_check_interval" in options else None
    trainer = importlib.import_module(package).Trainer(
        accelerator="cpu",
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        limit_val_batches=int(validation is not None),
        **options,
    )
    trainer.fit(model, loader, validation, ckpt_path=resume and str(resume))
    return list(model.seen)

"""A short `Trainer.fit` for reproducers with hooks of their own. It tells what it trained on."""

from __future__ import annotations

import importlib
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, Callable

import torch
from torch.utils.data import DataLoader, DistributedSampler

from trainfix.patches.lightning._package import PACKAGES
from trainfix.repros.jobs.lightning import trainer_for
from trainfix.repros.kit.reproducer import Reproducer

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


def fabric_of(package: str) -> Any:
    is_apart = package == "pytorch_lightning"
    return importlib.import_module("lightning_fabric" if is_apart else "lightning.fabric")


def fit(
    package: str, model: Any, loader: Any, resume: Path | None = None, **options: Any
) -> list[Any]:
    validates = "val_check_interval" in options
    options.update(enable_checkpointing=False, num_sanity_val_steps=0)
    trainer = trainer_for(package, limit_val_batches=int(validates), **options)
    validation = DataLoader(range(1)) if validates else None
    trainer.fit(model, loader, validation, ckpt_path=resume and str(resume))
    return list(model.seen)

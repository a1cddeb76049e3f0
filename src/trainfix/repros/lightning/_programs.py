"""What the programs written for other releases of Lightning share. They run from 1.5 on."""

from __future__ import annotations

import functools
import importlib
import logging
import warnings
from typing import Any, Callable

import torch
from torch.utils.data import DataLoader

from trainfix.core.gate import Gate, releases
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

QUIET = dict.fromkeys(
    ("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False
)


def rows(count: int = 2) -> Any:
    return DataLoader([float(row) for row in range(1, count + 1)])


def named(name: str, program: Any, *args: Any) -> Any:
    bound: Any = functools.partial(program, *args)
    bound.__name__ = name
    return bound


class Library:
    """One of Lightning's two packages, by the name of the module that holds `Trainer`."""

    def __init__(self, package: str) -> None:
        self.package, self.name = package, package.partition(".")[0]

    def __call__(self, module: str = "") -> Any:
        """Import one of its modules."""
        return importlib.import_module(f"{self.package}.{module}".rstrip("."))

    def prepare(self) -> None:
        self()
        torch.optim.SGD([torch.ones(1)], lr=1)  # the first optimizer imports the compiler

    def since(self, release: str, fixed: str | None = None) -> Gate:
        return releases(self.name, since=release, fixed=fixed)

    def trainer(self, rank: Rank, *usual: str, **options: Any) -> Any:
        """A quiet one, for one epoch. usual: those of `QUIET` that keep their defaults."""
        warnings.simplefilter("ignore")
        logging.disable(logging.INFO)
        quiet = {name: False for name in QUIET if name not in usual}
        own = {"default_root_dir": str(rank.scratch), "num_sanity_val_steps": 0, "max_epochs": 1}
        own = {name: value for name, value in own.items() if name not in usual}
        return self().Trainer(**{**quiet, **own, **options})

    def on_device(self, rank: Rank, *usual: str, **options: Any) -> Any:
        kind = "cpu" if rank.device == "cpu" else "gpu"
        return self.trainer(rank, *usual, accelerator=kind, devices=1, **options)

    def model(self) -> Any:
        """A class whose weight gains each row that it trains on."""
        base: Any = self().LightningModule

        class Model(base):
            def __init__(self) -> None:
                super().__init__()
                self.weight = torch.nn.Parameter(torch.zeros(()))
                self.rate = 1.0
                self.seen: list[Any] = []

            def forward(self, batch: Any) -> Any:
                return batch.item()

            def training_step(self, batch: Any, batch_idx: int) -> Any:
                return -self.weight * batch.sum()

            def validation_step(self, batch: Any, batch_idx: int, dataloader_idx: int = 0) -> Any:
                self.log("row", batch.item())
                return batch.item()

            test_step = validation_step

            def configure_optimizers(self) -> Any:
                return torch.optim.SGD(self.parameters(), lr=self.rate)

        return Model

    def weight(self, rank: Rank, model: Any = None, *usual: str, **options: Any) -> float:
        """After a fit on the rows 1 and 2."""
        model = model or self.model()()
        self.on_device(rank, *usual, **options).fit(model, rows())
        return float(model.weight)


class Programs(Library):
    """Declares a table's examples. `.x` in a key stands for the package's own `x`."""

    def __init__(self, package: str, examples: Examples) -> None:
        super().__init__(package)
        self.examples = examples

    def of(self, *keys: str, **example: Any) -> Callable[[Callable[..., Any]], object]:
        """`lightning` has no rows for what came before its oldest release."""
        known = {row.key for row in self.examples.table.rows}
        spelled = [self.package + key if key.startswith(".") else key for key in keys]
        own = [key for key in spelled if key in known or self.name == "pytorch_lightning"]
        return self.examples.of(*own, **example) if own else lambda program: None

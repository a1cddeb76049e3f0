"""Lightning's grid as a reproducer: each step must be plain PyTorch's on that step's rows."""

from __future__ import annotations

import importlib
import logging
import os
import warnings
from itertools import chain
from typing import Any

import torch
from torch.utils.data import DataLoader, DistributedSampler

from tools.grid import choosing
from tools.grid.lightning import model, setups
from tools.grid.lightning.setups import BATCH, EPOCHS, Setup
from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, require
from trainfix.repros.lightning import _fitting

PACKAGE = os.environ["GRID_PACKAGE"]
lightning: Any = importlib.import_module(PACKAGE)
SAVED = {"epoch": "epoch=1.ckpt", "step": "step=6.ckpt"}  # the second is inside the second epoch
PLATEAU = 1.0


class Module(lightning.LightningModule):
    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.chosen, self.network = setup, model.new_network()
        self.seen: list[list[int]] = []
        self.draws: list[int] = []

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        self.seen.append(batch[0].tolist())
        self.draws += batch[1].flatten().tolist()
        self.log("metric", PLATEAU)
        return model.loss_of(self.network, batch[0])

    def validation_step(self, batch: Any, batch_idx: int) -> Any:
        return model.loss_of(self.network, batch[0])

    def configure_optimizers(self) -> Any:
        optimizer, scheduler = model.optimizer_and_scheduler(self.network, self.chosen)
        if self.chosen.scheduler == "none":
            return optimizer
        interval = "step" if self.chosen.scheduler == "step" else "epoch"
        return [optimizer], [{"scheduler": scheduler, "interval": interval, "monitor": "metric"}]


def train(setup: Setup, rank: Rank) -> str:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    unbroken = _fit(setup, rank)
    got = training.weights_of(unbroken.network)
    seen, draws = (_of_every_rank(setup, mine) for mine in (unbroken.seen, unbroken.draws))
    _require_same(setup, got, _train_plainly(setup, _epochs_of(setup, seen)), "")
    every = [*chain(*draws)]
    if setup.workers:  # the ranks themselves are seeded alike, by design
        require(len(set(every)) == len(every), "the workers repeat their random draws")
    if setup.resume == "no":
        return training.digest(got)
    resumed = _fit(setup, rank, str(rank.scratch / SAVED[setup.resume]))
    again = training.weights_of(resumed.network)
    _require_same(setup, again, got, "resumed ")
    rest = unbroken.draws[len(unbroken.draws) - len(resumed.draws) :]
    require(resumed.draws == rest, "the resumed run's rows have other random draws")
    return training.digest(got) + training.digest(again)


def _fit(setup: Setup, rank: Rank, resume: str | None = None) -> Module:
    module = Module(setup)
    lightning.seed_everything(1, workers=True)
    saves = setup.resume != "no" and not resume
    when = {"every_n_train_steps": 6} if setup.resume == "step" else {}
    saver = lightning.callbacks.ModelCheckpoint(
        rank.scratch, f"{{{setup.resume}}}", save_top_k=-1, **when
    )
    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=EPOCHS,
        accumulate_grad_batches=setup.accumulation,
        precision=setup.precision,
        gradient_clip_val=model.CLIP_NORM if setup.clipping else None,
        val_check_interval=0.5 if setup.validation == "mid-epoch" else None,
        callbacks=[saver] if saves else [],
        enable_checkpointing=saves,
        **dict.fromkeys(("logger", "enable_progress_bar", "enable_model_summary"), False),
        **(_fitting.on_ranks(PACKAGE, rank) if setup.ranks > 1 else {}),
    )
    validation = DataLoader([(0,), (1,)])
    if setup.validation == "none":
        trainer.limit_val_batches = 0
    trainer.fit(module, _loader(setup), validation, ckpt_path=resume)
    trainer.strategy.barrier()
    return module


def _loader(setup: Setup) -> Any:
    rows = model.Rows(setup.rows)
    if setup.order == "sampler" and setup.ranks == 1:  # on several, Lightning supplies this one
        return DataLoader(rows, BATCH, None, DistributedSampler(rows, 1, 0), None, setup.workers)
    return DataLoader(rows, BATCH, shuffle=setup.order != "fixed", num_workers=setup.workers)


def _of_every_rank(setup: Setup, mine: Any) -> list[Any]:
    gathered = [mine] * setup.ranks
    if setup.ranks > 1:
        torch.distributed.all_gather_object(gathered, mine)
    return gathered


def _epochs_of(setup: Setup, seen: list[Any]) -> list[list[list[int]]]:
    """The rows of each micro-batch of each epoch. Only their order is taken from the run."""
    batches, size = [[*chain(*parts)] for parts in zip(*seen)], setup.batches
    require(len(batches) == EPOCHS * size, f"it trained on {len(batches)} batches")
    epochs = [batches[first : first + size] for first in range(0, len(batches), size)]
    for epoch in epochs:
        require(sorted(chain(*epoch)) == [*range(setup.rows)], f"an epoch's rows are {epoch}")
    require(setup.order == "fixed" or epochs[0] != epochs[1], "the epochs have one order")
    return epochs


def _train_plainly(setup: Setup, epochs: list[list[list[int]]]) -> training.Weights:
    network = model.new_network().to(torch.float64 if "64" in setup.precision else torch.float32)
    optimizer, scheduler = model.optimizer_and_scheduler(network, setup)
    for epoch in epochs:
        for first in range(0, len(epoch), setup.accumulation):
            optimizer.zero_grad()
            with torch.autocast("cpu", enabled="bf16" in setup.precision):
                loss = model.loss_of(network, chain(*epoch[first : first + setup.accumulation]))
            loss.backward()
            if setup.clipping:
                torch.nn.utils.clip_grad_norm_(network.parameters(), model.CLIP_NORM)
            optimizer.step()
            if setup.scheduler == "step":
                scheduler.step()
        if setup.scheduler != "step":
            scheduler.step(*[PLATEAU] * (setup.scheduler == "plateau"))
    return training.weights_of(network)


def _require_same(setup: Setup, got: Any, want: Any, adjective: str) -> None:
    every = (got, want, training.weights_of(model.new_network()))
    named = [{adjective + name: weight for name, weight in weights.items()} for weights in every]
    is_rounded = "bf16" in setup.precision and not adjective
    tolerance = training.TOLERANCES[torch.bfloat16 if is_rounded else torch.float32]
    training.require_same_update(named[0], named[1], named[2], tolerance)


repro = _fitting.reproducer(PACKAGE)
choosing.add_cases(repro, Setup, setups.CHOICES, lambda row: True, train)

"""wandb.watch, wandb.Histogram and wandb.log in a real offline run, against float64 NumPy."""

from __future__ import annotations

import importlib
import os
import socket
from functools import partial
from typing import Any

from trainfix.repros._precision import TYPES, has, require_histogram, samples
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(lambda: importlib.import_module("wandb"))


def start_run(rank: Rank) -> tuple[Any, list[Any]]:
    """Return wandb, and a list that gets each histogram as it is serialised for wandb's backend."""
    folders = ("WANDB_DIR", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR")
    os.environ.update(dict.fromkeys(folders, str(rank.scratch)))
    os.environ.update(WANDB_SILENT="true", WANDB_CONSOLE="off", WANDB_DISABLE_GIT="true")
    os.environ.update(WANDB__DISABLE_STATS="true", WANDB_X_DISABLE_STATS="true")
    os.environ.update(WANDB__DISABLE_META="true", WANDB_X_DISABLE_META="true")
    # Some old releases call their server even when offline. Give them a port that refuses.
    dead_end = socket.socket()
    dead_end.bind(("127.0.0.1", 0))
    os.environ["WANDB_BASE_URL"] = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
    dead_end.detach()  # holds the port for as long as this process lives
    import wandb

    sent: list[Any] = []
    serialise = wandb.Histogram.to_json

    def record(*arguments: Any, **options: Any) -> Any:
        sent.append(serialise(*arguments, **options))
        return sent[-1]

    wandb.Histogram.to_json = record
    wandb.init(mode="offline")
    return wandb, sent


def check(what: str, sent: list[Any], values: Any, bins: int, expected: int = 1) -> Any:
    histograms = list(sent)
    sent.clear()
    require(len(histograms) == expected, f"{what} logged {len(histograms)} histograms")
    for histogram in histograms:
        require_histogram(what, histogram["values"], histogram["bins"], values, bins)
    return histograms


def watch(rank: Rank, kind: str) -> None:
    import torch

    class Model(torch.nn.Module):
        def __init__(self, values: torch.Tensor) -> None:
            super().__init__()
            self.weight = torch.nn.Parameter(values, requires_grad=values.is_floating_point())

        def forward(self, inputs: torch.Tensor) -> torch.Tensor:
            return (self.weight.float() * inputs).sum()

    wandb, sent = start_run(rank)
    for values in samples(kind) if kind in TYPES else [torch.arange(1000) // 7]:
        model = Model(values)
        wandb.watch(model, log="all", log_freq=1)
        loss = model(values.float())
        if loss.requires_grad:
            loss.backward()  # the gradient equals the weight
        wandb.log({})
        check("wandb.watch", sent, values, 64, expected=1 + loss.requires_grad)


def log(rank: Rank, kind: str) -> Any:
    wandb, sent = start_run(rank)
    for values in samples(kind):
        wandb.log({"histogram": wandb.Histogram(values.cpu())})
        histograms = check("wandb.Histogram", sent, values, 64)
        wandb.log({"tensor": values})
        histograms += check("wandb.log", sent, values, 32)
    return histograms


for kind in ("bf16", "int64"):
    repro.case(f"watch, {kind}")(partial(watch, kind=kind))
for kind in filter(has, TYPES):
    repro.case(f"Histogram and log, {kind}", healthy=kind == "float32")(partial(log, kind=kind))

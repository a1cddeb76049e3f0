"""Save in the background onto a slow disk. Each step adds 1 to the weight."""

from __future__ import annotations

import importlib
import threading
from typing import Any

import torch

from trainfix.repros._lightning import fitting
from trainfix.repros.kit.reproducer import Rank, Reproducer, require


def declare(package: str) -> Reproducer:
    repro = fitting.reproducer(package)

    def saved_weights(rank: Rank, steps: int) -> list[float]:
        plugins: Any = importlib.import_module(f"{package}.plugins.io")
        base: Any = plugins.TorchCheckpointIO
        trained = threading.Event()

        class Slow(base):
            def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
                trained.wait(60)
                super().save_checkpoint(*args, **kwargs)

        model = fitting.recorder(package, rank.scratch)()
        model.on_train_end = trained.set
        background = plugins.AsyncCheckpointIO(Slow())
        fitting.fit(package, model, fitting.shuffled(), max_steps=steps, plugins=background)
        numbers = list(range(1, steps + 1))
        files = [torch.load(rank.scratch / f"step-{one}", weights_only=True) for one in numbers]
        got = [file["state_dict"]["weight"].item() for file in files]
        require(got == numbers, f"the checkpoints of steps {numbers} hold the weights {got}")
        return got

    @repro.case("training goes on meanwhile")
    def meanwhile(rank: Rank) -> None:
        saved_weights(rank, steps=3)

    @repro.case("after the last step", healthy=True)
    def healthy(rank: Rank) -> list[float]:
        return saved_weights(rank, steps=1)

    @repro.case("weights that are not on the CPU", healthy=True)
    def elsewhere(rank: Rank) -> str:
        background = importlib.import_module(f"{package}.plugins.io").AsyncCheckpointIO()
        background.checkpoint_io = importlib.import_module(package).plugins.TorchCheckpointIO()
        saved = rank.scratch / "saved"
        background.save_checkpoint({"state_dict": {"weight": torch.ones(1, device="meta")}}, saved)
        background.teardown()
        return str(torch.load(saved, weights_only=True)["state_dict"]["weight"].device)

    return repro

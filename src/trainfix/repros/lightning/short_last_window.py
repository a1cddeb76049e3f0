"""Every batch has a gradient of -1, so each step on a mean moves the weight by 1."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, Iterator

import torch
from torch.utils.data import DataLoader

from trainfix.repros.jobs import lightning
from trainfix.repros.jobs.job import lightning_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting

WINDOW, EPOCHS = 4, 2


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self) -> Iterator[int]:
        return iter(range(WINDOW + 1))


def moved(package: str, rank: Rank, rows: Any, scales: str = "nothing", **options: Any) -> float:
    base: Any = _fitting.recorder(package)
    batches = len([*rows])

    class Scaling(base):
        def due(self) -> float:
            first = self.trainer.fit_loop.batch_idx // WINDOW * WINDOW
            return float(WINDOW / min(WINDOW, batches - first))

        def training_step(self, batch: Any, batch_idx: int) -> Any:
            return -self.weight * (self.due() if scales == "loss" else 1)

        def backward(self, loss: Any) -> None:
            (loss * (self.due() if scales == "backward" else 1)).backward()

        def on_before_optimizer_step(self, optimizer: Any) -> None:
            self.weight.grad *= self.due() if scales == "gradient" else 1

    model, options = Scaling(), {"accumulate_grad_batches": WINDOW, **options}
    _fitting.fit(package, model, DataLoader(rows), max_epochs=EPOCHS, **options)
    want = EPOCHS * math.ceil(batches / WINDOW) * options.get("gradient_clip_val", 1)
    got = float(model.weight)
    require(math.isclose(got, want, rel_tol=1e-5), f"the weight moved {got}, for {want}")
    return got


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, run = _fitting.reproducer(package), partial(moved, package)
    repro.case("three batches left, and clipping")(
        partial(run, rows=range(WINDOW + 3), gradient_clip_val=0.9)
    )
    repro.case("a stream with no length")(partial(run, rows=Stream()))
    scaled = lightning_job(accumulation=2, short_last_window=True, precision="fp16")
    for job in (scaled, scaled._replace(optimizer="fused-adamw")):
        repro.case(str(job), gpus=1)(partial(lightning.check, package, job))

    @repro.case("whole windows, and scripts that scale the short one", healthy=True)
    def healthy(rank: Rank) -> list[float]:
        own = [run(rank, range(WINDOW + 2), place) for place in ("loss", "backward", "gradient")]
        return [run(rank, range(2 * WINDOW)), *own]

    return repro

"""Resume after two epochs. The reference is the sampler's own order for the third and fourth."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._fitting import BATCHES, fit, recorder, shuffled


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def resumed(rank: Rank, loader: Any, estimates: bool = False, **length: int) -> list[int]:
        if not (rank.scratch / "epoch-2").exists():
            fit(package, recorder(package, rank.scratch)(), shuffled(), max_epochs=2)
        torch.manual_seed(0)
        model = recorder(package, estimates=estimates)()
        return fit(package, model, loader, rank.scratch / "epoch-2", **length)

    def require_right_order(got: list[int]) -> list[int]:
        want = _fitting.order_of(2) + _fitting.order_of(3)
        require(got == want, f"the resumed run trains on {got}, for {want}")
        return got

    @repro.case("a worker, and `max_epochs`")
    def by_epochs(rank: Rank) -> None:
        require_right_order(resumed(rank, shuffled(num_workers=1), max_epochs=4))

    @repro.case("a persistent worker, and `estimated_stepping_batches`")
    def estimated(rank: Rank) -> None:
        loader = shuffled(num_workers=1, persistent_workers=True)
        require_right_order(resumed(rank, loader, estimates=True, max_epochs=4))

    @repro.case("a worker, and a checkpoint from mid-epoch")
    def mid_epoch(rank: Rank) -> None:
        fit(package, recorder(package, rank.scratch)(), shuffled(), max_epochs=2)
        saved = rank.scratch / f"step-{BATCHES + 2}"
        got, want = (
            fit(package, recorder(package)(), shuffled(num_workers=workers), saved, max_epochs=2)
            for workers in (1, 0)
        )
        require(got == want, f"a worker gives {got}, and none gives {want}")

    @repro.case("no worker, and a worker with no shuffling", healthy=True)
    def healthy(rank: Rank) -> list[Any]:
        found: list[Any] = require_right_order(resumed(rank, shuffled(), True, max_epochs=4))
        found += resumed(rank, shuffled(shuffle=False, num_workers=1), True, max_epochs=3)
        return [*found, torch.rand(()).item()]

    @repro.case("the script numbers the epochs, and resumes inside one", healthy=True)
    def own_numbers(rank: Rank) -> list[int]:
        fit(package, recorder(package, rank.scratch)(), shuffled(), max_epochs=2)
        loader, model = shuffled(num_workers=1), recorder(package)()
        loader.sampler.set_epoch(101)
        model.on_train_epoch_start = lambda: loader.sampler.set_epoch(100 + model.current_epoch)
        got = fit(package, model, loader, rank.scratch / f"step-{BATCHES + 2}", max_epochs=2)
        require(got == _fitting.order_of(101)[: len(got)], f"the resumed run trains on {got}")
        return got

    return repro

"""Save in the background onto a slow disk. Each step adds 1 to the weight."""

from __future__ import annotations

import importlib
import threading
from typing import Any

import torch

from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.lightning import _fitting


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro = _fitting.reproducer(package)

    def saved_weights(rank: Rank, steps: int) -> list[float]:
        plugins: Any = importlib.import_module(f"{package}.plugins.io")
        base: Any = plugins.TorchCheckpointIO
        trained = threading.Event()

        class Slow(base):
            def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
                trained.wait(60)
                super().save_checkpoint(*args, **kwargs)

        model = _fitting.recorder(package, rank.scratch)()
        model.on_train_end = trained.set
        background = plugins.AsyncCheckpointIO(Slow())
        _fitting.fit(package, model, _fitting.shuffled(), max_steps=steps, plugins=background)
        numbers = list(range(1, steps + 1))
        files = [
            torch.load(rank.scratch / f"step-{number}", weights_only=True) for number in numbers
        ]
        got = [file["state_dict"]["weight"].item() for file in files]
        require(got == numbers, f"the checkpoints of steps {numbers} hold the weights {got}")
        return got

    @repro.case("training goes on meanwhile")
    def meanwhile(rank: Rank) -> None:
        saved_weights(rank, steps=3)

    @repro.case("after the last step", healthy=True)
    def healthy(rank: Rank) -> list[float]:
        return saved_weights(rank, steps=1)

    def round_trip(rank: Rank, checkpoint: Any, meanwhile: Any = bool) -> Any:
        """The plugin below gets `checkpoint` only after `meanwhile` has run."""
        plugins: Any = importlib.import_module(f"{package}.plugins.io")
        base: Any = plugins.TorchCheckpointIO
        has_run, written = threading.Event(), []

        class Slow(base):
            def save_checkpoint(self, checkpoint: Any, *args: Any, **kwargs: Any) -> None:
                has_run.wait(60)
                super().save_checkpoint(checkpoint, *args, **kwargs)
                written.append(checkpoint)

        background = plugins.AsyncCheckpointIO(Slow())
        try:
            background.save_checkpoint(checkpoint, rank.scratch / "saved")
            meanwhile()
        finally:
            has_run.set()
        background.teardown()
        return written[0]

    # From 2.5.4 Lightning makes a copy of its own, which refuses a lazy layer.
    saves_them = releases(package.partition(".")[0], fixed="2.5.4")

    @repro.case("a lazy layer that first runs meanwhile", when=saves_them)
    def lazy(rank: Rank) -> None:
        model = placed(torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.LazyLinear(2)))
        saved = round_trip(rank, model.state_dict(), lambda: model(placed(torch.ones(2, 2))))
        require(torch.nn.parameter.is_lazy(saved["1.weight"]), "the lazy weight has later values")

    @repro.case("lazy layers, views, and what cannot be copied", healthy=True, when=saves_them)
    def unusual(rank: Rank) -> list[str]:
        wave = torch.tensor([1j])
        loop: list[Any] = []
        loop.append(loop)
        tensors = {
            **torch.nn.LazyBatchNorm1d().state_dict(),
            "wave": wave,
            "conjugate": wave.conj(),
            "learned": torch.ones(1, requires_grad=True),
            "ragged": torch.nested.nested_tensor([torch.ones(1), torch.ones(2)]),
        }
        saved = round_trip(rank, {"state_dict": tensors, "loop": loop})
        require(saved["loop"][0] is saved["loop"], "a list no longer holds itself")
        return [repr(tensor) for tensor in saved["state_dict"].values()]

    @repro.case("weights that are not on the CPU", healthy=True)
    def elsewhere(rank: Rank) -> str:
        background = importlib.import_module(f"{package}.plugins.io").AsyncCheckpointIO()
        background.checkpoint_io = importlib.import_module(package).plugins.TorchCheckpointIO()
        saved = rank.scratch / "saved"
        background.save_checkpoint({"state_dict": {"weight": torch.ones(1, device="meta")}}, saved)
        background.teardown()
        return str(torch.load(saved, weights_only=True)["state_dict"]["weight"].device)

    return repro

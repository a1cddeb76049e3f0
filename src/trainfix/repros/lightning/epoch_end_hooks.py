"""Run a module with Lightning 1's epoch-end hooks. They must see what 1.9 gives them."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning import _fitting
from trainfix.repros.lightning._programs import Library, rows


def old_module(pl: Library) -> Any:
    class Old(pl.model()):  # type: ignore[misc]
        def training_step(self, batch: Any, batch_idx: int) -> Any:
            loss = super().training_step(batch, batch_idx)
            return None if batch_idx == 1 else {"loss": loss, "row": batch.item()}

        def training_step_end(self, output: Any) -> Any:
            return output and {**output, "loss": 2 * output["loss"]}

        def training_epoch_end(self, outputs: Any) -> None:
            self.seen.append([(found["row"], found["loss"].item()) for found in outputs])
            self.log("rows", float(len(outputs)))

        def validation_step_end(self, row: float) -> float:
            return 10 * row

        def validation_epoch_end(self, outputs: Any) -> None:
            self.seen.append(outputs)
            self.log("sum", torch.tensor(outputs[-1]).sum())

        def test_epoch_end(self, outputs: Any) -> None:
            self.seen.append(("test", outputs))
            self.log("count", float(len(outputs)))

        def on_train_epoch_end(self) -> None:
            self.seen.append("on_train_epoch_end")

        def on_validation_epoch_end(self) -> None:
            self.seen.append("on_validation_epoch_end")

    return Old().eval()  # as a pretrained model comes


def fit(pl: Library, rank: Rank) -> None:
    def watch(trainer: Any, model: Any) -> None:
        model.seen.append(("callback", trainer.callback_metrics["rows"].item()))

    model, watching = old_module(pl), pl("callbacks").LambdaCallback(on_train_epoch_end=watch)
    best = pl("callbacks").ModelCheckpoint(monitor="sum")
    options = {"max_epochs": 2, "num_sanity_val_steps": 1, "callbacks": [watching, best]}
    pl.on_device(rank, "enable_checkpointing", **options).fit(model, rows(3), rows())
    validation, ends = (
        [[10, 20], "on_validation_epoch_end"],
        [("callback", 2), "on_train_epoch_end"],
    )
    want = [[10], "on_validation_epoch_end"]
    for losses in ([(1, 0), (3, -12)], [(1, -16), (3, -60)]):
        want += [*validation, losses, *ends]
    require(model.seen == want, f"the hooks saw {model.seen}, for {want}")
    require(model.weight.item() == 16, f"the weight is {model.weight.item()}, for 16")
    require(model.training, "it trained in evaluation mode")
    require(best.best_model_score == 20, f"the best score is {best.best_model_score}, for 20")


def evaluate(pl: Library, rank: Rank) -> None:
    model, trainer = old_module(pl), pl.on_device(rank)
    trainer.validate(model, [rows(1), rows()], verbose=False)
    (logged,) = trainer.test(model, rows(), verbose=False)
    want = [[[10], [10, 20]], "on_validation_epoch_end", ("test", [1, 2])]
    require(model.seen == want, f"the hooks saw {model.seen}, for {want}")
    require(logged == {"row": 1.5, "count": 2}, f"the test gave {logged}")
    other = pl.model()()
    trainer.fit(other, rows())
    require(other.weight.item() == 3, f"the next module's weight is {other.weight.item()}, for 3")


def without_them(pl: Library, rank: Rank) -> Any:
    model, trainer = pl.model()(), pl.on_device(rank)
    trainer.fit(model, rows(), rows())
    return model.weight.item(), len(trainer.callbacks)


@_fitting.for_each_package
def declare(package: str) -> Reproducer:
    repro, pl = _fitting.reproducer(package), Library(package)
    repro.case("a fit, with validation and a best checkpoint")(partial(fit, pl))
    repro.case("two loaders, a test, and then another module")(partial(evaluate, pl))
    repro.case("a module without them", healthy=True)(partial(without_them, pl))
    return repro

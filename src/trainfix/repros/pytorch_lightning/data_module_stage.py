"""Fit on a data module, which is to be set up and torn down once."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning._programs import Library, rows

pl = Library("pytorch_lightning")
repro = Reproducer(pl.prepare)


@repro.case("a data module")
def with_a_data_module(rank: Rank) -> None:
    model = pl.model()()

    class Data(pl().LightningDataModule):  # type: ignore[misc]
        def setup(self, stage: Any = None) -> None:
            model.seen.append(("setup", stage))

        def teardown(self, stage: Any = None) -> None:
            model.seen.append(("teardown", stage))

        def train_dataloader(self) -> Any:
            return rows()

    pl.on_device(rank, limit_val_batches=0).fit(model, datamodule=Data())
    require(model.seen == [("setup", "fit"), ("teardown", "fit")], f"it was told {model.seen}")
    require(model.weight.item() == 3, f"the weight is {model.weight.item()}, for 3")


@repro.case("a loader", healthy=True)
def plain(rank: Rank) -> float:
    return pl.weight(rank)

"""Import Lightning, and fit."""

from __future__ import annotations

import os

from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.lightning._programs import Library

pl = Library("pytorch_lightning")
repro = Reproducer(pl)  # the import is what is tested


@repro.case("import, and fit")
def fit(rank: Rank) -> None:
    os.environ["PL_DISABLE_FORK"] = "1"  # else it forks to count the GPUs
    weight = pl.weight(rank)
    require(weight == 3, f"the weight is {weight}, for 3")

"""Every batch has a gradient of -1, so two steps move the weight by 2, whenever it validates."""

from __future__ import annotations

from functools import partial

from torch.utils.data import DataLoader

from trainfix.repros.kit.reproducer import Rank, require
from trainfix.repros.lightning import _fitting

PACKAGE = "pytorch_lightning"
repro = _fitting.reproducer(PACKAGE)


def two_steps(rank: Rank, every: int) -> float:
    model = _fitting.recorder(PACKAGE)()
    options = {"accumulate_grad_batches": 4, "val_check_interval": every}
    _fitting.fit(PACKAGE, model, DataLoader(range(8)), None, max_epochs=1, **options)
    require(model.weight == 2, f"the weight moved {float(model.weight)}, for 2")
    return float(model.weight)


repro.case("inside a window")(partial(two_steps, every=3))
repro.case("between windows", healthy=True)(partial(two_steps, every=4))

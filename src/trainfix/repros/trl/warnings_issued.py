"""Train with DPO."""

from __future__ import annotations

from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank

repro = trl.reproducer("DPO")
trl.add_case(repro, "DPO", trl.DPO)


@repro.case("a model that was given the dictionary by hand", healthy=True)
def by_hand(rank: Rank) -> dict[str, bool]:
    model = trl.model_of(trl.DPO)
    model.warnings_issued = {}
    model.warnings_issued["estimate_tokens"] = True
    return dict(model.warnings_issued)

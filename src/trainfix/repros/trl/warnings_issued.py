"""Take a step of DPO, in one batch and in several."""

from __future__ import annotations

from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.trl import _preferences

repro = Reproducer(_preferences.prepare)


@repro.case("DPO")
def dpo(rank: Rank) -> None:
    _preferences.check_dpo(_preferences.one_step(rank, "DPO", 1))


@repro.case("a model that was given the dictionary by hand", healthy=True)
def by_hand(rank: Rank) -> dict[str, bool]:
    model = _preferences.new_model()
    model.warnings_issued = {}
    model.warnings_issued["estimate_tokens"] = True
    return dict(model.warnings_issued)

"""Take one step in several micro-batches, and compare with that step on the whole batch."""

from __future__ import annotations

from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.trl import _preferences

repro = Reproducer(_preferences.prepare)


@repro.case("DPO")
def dpo(rank: Rank) -> None:
    _preferences.check_dpo(_preferences.one_step(rank, "DPO", len(_preferences.PAIRS)))


@repro.case("ORPO")
def orpo(rank: Rank) -> None:
    _preferences.check_accumulation(rank, "ORPO")


@repro.case("no accumulation", healthy=True)
def healthy(rank: Rank) -> str:
    return _preferences.check_dpo(_preferences.one_step(rank, "DPO", 1))

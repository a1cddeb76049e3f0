"""Train in several micro-batches a step, and compare with each loss on the whole step."""

from __future__ import annotations

from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import releases

DPO, ORPO, GKD = (job._replace(accumulation=2) for job in (trl.DPO, trl.ORPO, trl.GKD))
repro = trl.reproducer("DPO", "GKD")
trl.add_case(repro, "GKD", GKD, when=releases("trl", since="0.12"))
trl.add_case(repro, "ORPO", ORPO, when=releases("trl", since="0.8.2", fixed="0.20"))
trl.add_case(repro, "DPO", DPO, healthy=releases("trl", since="0.14").covers_installed())
trl.add_case(repro, "no accumulation", trl.DPO, healthy=True, when=releases("trl", fixed="0.14"))

"""Train with each preference trainer, which must still be able to generate its samples."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl.dpo_keep_end import SHORT

BEFORE_0_12 = releases("trl", fixed="0.12")
HAS_OTHERS = releases("trl", since="0.8.2", fixed="0.12")
repro = trl.reproducer("DPO")
trl.add_case(repro, "DPO", trl.DPO)
trl.add_case(repro, "DPO, with accumulation", trl.DPO._replace(accumulation=2), when=BEFORE_0_12)
for job in (trl.ORPO, trl.CPO):
    trl.add_case(repro, job.objective, job._replace(accumulation=2), when=HAS_OTHERS)


@repro.case("generate samples", healthy=True, when=BEFORE_0_12)
def generate(rank: Rank) -> Any:
    trainer = trl.new_trainer(rank, trl.DPO, [SHORT], max_length=8, max_prompt_length=4)
    return trainer.get_batch_samples(trainer.model, trl.batch_of(trainer))

"""Train DPO under the Jensen-Shannon divergence, and compare with its formula."""

from __future__ import annotations

from trainfix.repros.jobs import objectives, trl
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl.dpo_divergence_as_text import AS_TEXT

repro = trl.reproducer("DPO")
trl.add_case(repro, "a string", trl.DPO, healthy=True, **AS_TEXT)
trl.add_case(repro, "the default", trl.DPO, healthy=True)


@repro.case("a member", when=releases("trl", since="0.9.6", fixed="0.29"))
def member(rank: Rank) -> None:
    from trl.trainer.dpo_config import FDivergenceType

    divergence = FDivergenceType.JS_DIVERGENCE
    trl.train(rank, trl.DPO, objectives.dpo_jensen_shannon, f_divergence_type=divergence)

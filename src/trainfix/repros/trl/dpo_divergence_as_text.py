"""Compare DPO's loss under the Jensen-Shannon divergence with its formula."""

from __future__ import annotations

from torch.nn.functional import logsigmoid

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.trl.dpo_f_divergence import (
    CHOSEN,
    HAS_THE_MEMBERS,
    REFERENCE,
    REJECTED,
    losses,
)
from trainfix.repros.trl.dpo_keep_end import prepare

repro = Reproducer(prepare)


@repro.case("a string", when=HAS_THE_MEMBERS)
def string(rank: Rank) -> None:
    want = -logsigmoid(logsigmoid(CHOSEN - REFERENCE) - logsigmoid(REJECTED - REFERENCE))
    training.require_close(losses(rank, f_divergence_type="js_divergence"), {"loss": want}, 1e-6)


@repro.case("the default", healthy=True, when=HAS_THE_MEMBERS)
def healthy(rank: Rank) -> str:
    return training.digest(losses(rank))

"""Compare DPO's log-probabilities in a batch with those of each row alone, in plain PyTorch."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.trl.dpo_keep_end import JOINS, SHORT, in_batch, require_right

LONG_PROMPT = {"prompt": "a b c d e", "chosen": " c", "rejected": " e"}
repro = trl.reproducer("DPO")
trl.add_case(repro, "train on rows of unequal length", trl.DPO._replace(rows="uneven"))


@repro.case("the longest prompt has a short answer", when=JOINS)
def uneven(rank: Rank) -> None:
    require_right(in_batch(rank, [SHORT, LONG_PROMPT]), [SHORT, LONG_PROMPT])


@repro.case("one row", healthy=True, when=JOINS)
def one_row(rank: Rank) -> str:
    return training.digest(in_batch(rank, [SHORT]))

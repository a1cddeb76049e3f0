"""Compare DPO's log-probabilities with those of each row's end, in plain PyTorch."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl.dpo_keep_end import (
    JOINS,
    LONG,
    LONG_ANSWER,
    SHORT,
    in_batch,
    require_right,
)

IGNORES_MODE = releases("trl", since="0.12", fixed="0.14")
# With its EOS, each side has just `max_length` tokens.
FULL = {"prompt": "a b c d e", "chosen": " c d", "rejected": " e f"}
repro = trl.reproducer("DPO")


@repro.case("a long prompt", when=JOINS)
def long_prompt(rank: Rank) -> None:
    row = {**LONG, "rejected": " e f"}
    require_right(in_batch(rank, [row]), [row])


@repro.case("long and short rows together", when=IGNORES_MODE)
def mixed(rank: Rank) -> None:
    rows = [SHORT, LONG, FULL, LONG_ANSWER]
    require_right(in_batch(rank, rows), rows)


@repro.case("rows that fit, and keep_start", healthy=True, when=JOINS)
def healthy(rank: Rank) -> list[str]:
    runs = in_batch(rank, [SHORT, FULL]), in_batch(rank, [SHORT, LONG], "keep_start")
    return [training.digest(scores) for scores in runs]

"""One short job of the library in `PAIR_USER`, taken from its grid."""

from __future__ import annotations

import functools
import os

from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer()


def _trainer(lora: bool, rank: Rank) -> str:
    from tools.grid.trainer.cases import Setup, train

    return train(Setup(batch=2, accumulation=2, lora=lora, resume=True), rank)


def _trl(rank: Rank) -> str:
    from tools.grid.trl.cases import Setup, train

    return "".join(train(Setup(kind, accumulation=2), rank) for kind in ("SFT", "DPO"))


_JOBS = {
    "transformers": functools.partial(_trainer, False),
    "peft": functools.partial(_trainer, True),
    "trl": _trl,
}
repro.case("a short job", seconds=300)(_JOBS[os.environ["PAIR_USER"]])

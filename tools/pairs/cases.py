"""One short job of the library in `PAIR_USER`, taken from its grid."""

from __future__ import annotations

import functools
import os
from typing import Callable

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer()


def _trainer(lora: bool, rank: Rank) -> str:
    from trainfix.repros.jobs.trainer import train

    job = trainer_job(batch=2, accumulation=2, scheduler="linear", lora=lora, resume="step")
    return train(rank, job, remove_unused_columns=False)


def _trl(rank: Rank) -> str:
    from trainfix.repros.jobs.trl import DPO, SFT, train

    return "".join(train(rank, job._replace(accumulation=2)) for job in (SFT, DPO))


_JOBS: dict[str, Callable[[Rank], str]] = {
    "transformers": functools.partial(_trainer, False),
    "peft": functools.partial(_trainer, True),
    "trl": _trl,
}
repro.case("a short job", seconds=300)(_JOBS[os.environ["PAIR_USER"]])

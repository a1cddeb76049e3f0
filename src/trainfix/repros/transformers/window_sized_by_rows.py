"""An epoch whose last window has more batches than the remainder of its rows."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import texts
from trainfix.repros.jobs.trainer import add_case, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
JOB = trainer_job(batch=3, accumulation=4)
ROWS = texts([5] * 21)  # 7 batches of 3: a window of 4 and one of 3, but 21 % 4 is 1


@repro.case("every row is trained on")
def every_row(rank: Rank) -> None:
    model, seen = TakesNoCount(), []

    def record(module: Any, args: Any, kwargs: Any) -> None:
        seen.extend(kwargs["input_ids"].tolist())

    model.register_forward_pre_hook(record, with_kwargs=True)
    new_trainer(rank, JOB, model, ROWS).train()
    missed = [row for row in ROWS if row["input_ids"].tolist() not in seen[: len(ROWS)]]
    require(not missed, f"the epoch skipped {len(missed)} of {len(ROWS)} rows")


STEPS_AT_THE_END = releases("transformers", since="4.47")
add_case(repro, "the last window steps", JOB, TakesNoCount, dataset=ROWS, when=STEPS_AT_THE_END)
add_case(repro, "whole windows", JOB, healthy=True)

"""An epoch whose last window has more batches than the remainder of its rows."""

from __future__ import annotations

from typing import Any

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts([5] * 21)  # 7 batches of 3: a window of 4 and one of 3, but 21 % 4 is 1


@repro.case("every row is trained on")
def every_row(rank: Rank) -> None:
    model, seen = whole.TakesNoCount(), []

    def record(module: Any, args: Any, kwargs: Any) -> None:
        seen.extend(kwargs["input_ids"].tolist())

    model.register_forward_pre_hook(record, with_kwargs=True)
    whole.new_trainer(rank, model, ROWS, per_device_train_batch_size=3).train()
    missed = [row for row in ROWS if row["input_ids"].tolist() not in seen[: len(ROWS)]]
    require(not missed, f"the epoch skipped {len(missed)} of {len(ROWS)} rows")


repro.case("the last window takes its step", when=releases("transformers", since="4.47"))(
    whole.case(whole.TakesNoCount, ROWS, per_device_train_batch_size=3)
)
repro.case("whole windows", healthy=True)(
    whole.case(llama, ROWS[:12], per_device_train_batch_size=3)
)

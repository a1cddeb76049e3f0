from __future__ import annotations

from functools import partial
from typing import Any, Iterator

import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
STEPS_ACROSS_PASSES = releases("transformers", fixed="4.46")


def two_passes(rank: Rank, make_model: Any, rows: whole.Rows) -> str:
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self) -> Iterator[Any]:
            return iter(rows)

    trainer = whole.new_trainer(rank, make_model(), rows, max_steps=4)
    loader = trainer.accelerator.prepare(torch.utils.data.DataLoader(Stream()))
    trainer.get_train_dataloader = lambda: loader
    trainer.floating_point_ops = lambda inputs: len(inputs["input_ids"][0])  # fails on no rows
    if STEPS_ACROSS_PASSES.covers_installed():  # which is as right
        trainer.train_dataset = ([*rows] * 3)[:16]
        return whole.check(trainer)
    return whole.check(trainer, epochs=2)


ROWS = whole.texts(whole.EVEN)
repro.case("Llama")(partial(two_passes, make_model=llama, rows=ROWS[:6]))
repro.case("a model that takes no count")(
    partial(two_passes, make_model=whole.TakesNoCount, rows=ROWS[:7])
)
repro.case("whole windows", healthy=True)(partial(two_passes, make_model=llama, rows=ROWS))

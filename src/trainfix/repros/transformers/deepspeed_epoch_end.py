from __future__ import annotations

from functools import partial
from typing import Any

from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.transformers import _trainer
from trainfix.repros.transformers import _whole_batch as whole

repro = Reproducer(_trainer.prepare_with_deepspeed)


def new_trainer(rank: Rank, rows: int) -> Any:
    startup.join(rank)
    job = STOCK._replace(stage=1, ranks=1, accumulation=4)
    config = {**_trainer.deepspeed_options(job)["deepspeed"], "train_micro_batch_size_per_gpu": 1}
    texts = whole.texts(whole.EVEN[:rows])
    return whole.new_trainer(rank, _trainer.llama(), texts, deepspeed=config, max_steps=4)


def train(rank: Rank, rows: int) -> str:
    return whole.check(new_trainer(rank, rows), epochs=2)


@repro.case("both count the same steps")
def same_steps(rank: Rank) -> None:
    trainer = new_trainer(rank, 6)
    counted = trainer.train().global_step
    taken = trainer.model_wrapped.global_steps
    require(taken == counted, f"DeepSpeed took {taken} steps, and Trainer counted {counted}")


repro.case("the short window is a step of its own", when=releases("transformers", since="4.47"))(
    partial(train, rows=6)
)
repro.case("whole windows", healthy=True)(partial(train, rows=8))

from __future__ import annotations

from functools import partial

from trainfix.repros.deepspeed import _start
from trainfix.repros.deepspeed._setup import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _trainer
from trainfix.repros.transformers import _whole_batch as whole

repro = Reproducer(_trainer.prepare_with_deepspeed)


def train(rank: Rank, rows: int) -> str:
    _start.join(rank)
    setup = STOCK._replace(stage=1, ranks=1, accumulation=4)
    config = {**_trainer.deepspeed_options(setup)["deepspeed"], "train_micro_batch_size_per_gpu": 1}
    texts = whole.texts(whole.EVEN[:rows])
    return whole.check(
        whole.new_trainer(rank, _trainer.llama(), texts, deepspeed=config, max_steps=4), epochs=2
    )


# Until then Trainer too counts across epochs, and the two agree.
repro.case("a short last window", when=releases("transformers", since="4.47"))(
    partial(train, rows=6)
)
repro.case("whole windows", healthy=True)(partial(train, rows=8))

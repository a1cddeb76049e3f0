from __future__ import annotations

from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
HAS_THE_OPTION = releases("transformers", since="4.46.2")


def train(rank: Rank, epochs: int) -> str:
    options = {"gradient_accumulation_steps": 1, "average_tokens_across_devices": True}
    rows = whole.texts(whole.EVEN[:4])
    trainer = whole.new_trainer(rank, llama(), rows, None, max_steps=2 * epochs, **options)
    return whole.check(trainer, epochs=epochs)


@repro.case("a second epoch", ranks=2, when=HAS_THE_OPTION)
def two_epochs(rank: Rank) -> None:
    train(rank, 2)


repro.case("one rank", healthy=True)(
    whole.case(llama, whole.texts(whole.EVEN), gradient_accumulation_steps=1)
)

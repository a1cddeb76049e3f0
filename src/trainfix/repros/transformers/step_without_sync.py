"""Two ranks, over epochs that end in the middle of a step."""

from __future__ import annotations

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, require
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
ROWS = whole.texts(whole.EVEN)

repro.case("one rank", healthy=True)(whole.case(llama, ROWS, gradient_accumulation_steps=1))


@repro.case("the ranks keep the same weights", ranks=2)
def same_weights(rank: Rank) -> None:
    model = llama()
    whole.new_trainer(rank, model, ROWS[:6], gradient_accumulation_steps=2, max_steps=3).train()
    digests = [None] * rank.world_size
    torch.distributed.all_gather_object(digests, training.digest(training.weights_of(model)))
    require(len(set(digests)) == 1, "the ranks' weights differ")

"""Evaluate a pipeline on another number of micro-batches than it trains on."""

import itertools
from functools import partial

from trainfix.repros.deepspeed import _pipeline
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

PIPE = _pipeline.Pipe(micro_batches=2)
HAS_THE_OPTION = releases("deepspeed", since="0.13.0")


def evaluate(rank: Rank, count: int) -> float:
    engine, plain = _pipeline.start(rank, PIPE), _pipeline.plain_model(PIPE)
    got = float(engine.eval_batch(_pipeline.batches(PIPE), num_micro_batches=count))
    data = itertools.islice(_pipeline.batches(PIPE), count)
    want = sum(_pipeline.loss_of(plain(inputs), targets).item() for inputs, targets in data) / count
    require(abs(got - want) < 1e-5, f"the loss is {got:.4f}, and not {want:.4f}")
    return got


repro = Reproducer(startup.prepare)
for name, count in (("fewer", 1), ("more", 5), ("as many", 2)):
    declare = repro.case(name, ranks=2, healthy=count == 2, when=HAS_THE_OPTION)
    declare(partial(evaluate, count=count))

"""ZeRO-3 with a second copy of the weights in each pair of ranks, which must be read."""

from functools import partial

import torch

from trainfix.repros.deepspeed import _engine, _optimizers, _start
from trainfix.repros.deepspeed._models import loss_of, model_of
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require


def train(rank: Rank, setup: Setup, releases_weights: bool = False) -> str:
    """releases_weights: between forward and backward, as a large model does."""
    _start.join(rank)
    model, config = model_of(setup, None), _engine.config_of(setup)
    config["zero_optimization"]["zero_hpz_partition_size"] = 2
    if releases_weights:
        config["zero_optimization"]["stage3_max_reuse_distance"] = 0
    optimizer = _optimizers.optimizer_of(model, setup)
    with _optimizers.starting_up(optimizer, setup):
        engine = _start.initialize(model, config, optimizer=optimizer)
    _engine.advance(engine, rank, setup, range(STEPS))
    if releases_weights:
        engine.eval()
        loss = partial(loss_of(model, engine), 0, rank.number)
        with torch.no_grad():
            evaluated = loss()
        require(evaluated.equal(loss().detach()), "it evaluates other weights under `no_grad`")
    return _engine.check(model, engine.optimizer, setup)


PAIR = Setup(stage=3, ranks=2)
repro = Reproducer(_start.prepare)
case = partial(repro.case, ranks=2, when=releases("deepspeed", since="0.10.0"))
case("a weight that does not divide among the ranks", ranks=4)(
    partial(train, setup=PAIR._replace(ranks=4, accumulation=2))
)
case("weights that are gathered again for backward", ranks=4)(
    partial(train, setup=PAIR._replace(ranks=4), releases_weights=True)
)
case("one pair", healthy=True)(partial(train, setup=PAIR))

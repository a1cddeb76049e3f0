"""Right and slightly wrong runs, to show how much the comparison with plain PyTorch can see."""

from functools import partial

from trainfix.repros.deepspeed import _engine, _start
from trainfix.repros.deepspeed._setup import STEPS, Setup
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(_start.prepare)
IN_HALF = [
    Setup(stage=0, precision="bf16"),
    Setup(stage=1, precision="bf16-fp32-sum", accumulation=2),
    Setup(stage=2, precision="bf16", ranks=3),
    Setup(stage=3, precision="bf16"),
    Setup(stage=2, precision="fp16"),
]
AT_START = [Setup(), Setup(stage=3, optimizer="adamw", groups="undecayed")]


def train_with_a_larger_gradient(rank, setup, factor):
    """Only the bias has it. With its small size and update, that is the hardest to see."""
    _start.join(rank)
    engine = _engine.start(setup)
    engine.module.bias.weight.register_hook(lambda gradient: gradient * factor)
    _engine.advance(engine, rank, setup, range(STEPS))
    _engine.check(engine.module, engine.optimizer, setup)


def train_and_forget_the_model(rank):
    _start.join(rank)
    setup = Setup(precision="bf16")
    engine = _engine.start(setup)
    _engine.advance(engine, rank, setup, range(STEPS))
    engine.module.bias.weight.data.fill_(0.125)
    _engine.check(engine.module, engine.optimizer, setup)


for setup in IN_HALF:
    for factor in (1.0, 1.05):
        body = partial(train_with_a_larger_gradient, setup=setup, factor=factor)
        repro.case(f"{factor} times: {setup}", ranks=setup.ranks)(body)
repro.case("a stale model", ranks=2)(train_and_forget_the_model)
for setup in AT_START:
    _engine.add_case(repro, setup)
    _engine.add_case(repro, setup._replace(startup_step=True))

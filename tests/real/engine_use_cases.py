"""Run in a stack, patched: habits, late patches, and models outside the engine."""

import contextlib
import gc
import logging
import weakref
from functools import partial

import torch

import trainfix
from trainfix.repros import training
from trainfix.repros.deepspeed import _custom, _start
from trainfix.repros.kit.reproducer import Reproducer, releases, require

repro = Reproducer(_start.prepare)
OFFLOAD = {"offload_optimizer": {"device": "cpu"}}
BEFORE_HOOKS = releases("deepspeed", fixed="0.18.3")


def start(rank, stage, accumulation=1, model=None, bf16=False, **zero):
    if not torch.distributed.is_initialized():
        _start.join(rank)
    model = model or training.Net()
    config = _custom.config(stage, accumulation, **zero)
    config.update(zero_force_ds_cpu_optimizer=False, bf16={"enabled": bf16})
    return _start.initialize(model, config, optimizer=_custom.sgd(model))


def train(engine, rank, before_step=lambda count: None, after_step=lambda count: None):
    accumulation = engine.gradient_accumulation_steps()
    for micro_step in range(_custom.STEPS * accumulation):
        engine.backward(engine(micro_step, rank.number))
        before_step(micro_step)
        engine.step()
        after_step(micro_step)
    _custom.check(engine.module, training.Net(), rank, accumulation, engine.optimizer)


@contextlib.contextmanager
def logged():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("trainfix").addHandler(handler)
    yield lines


def clears_by_habit(rank, stage, zero):
    """ZeRO ignores the call, so such a loop accumulates on the releases before and after."""
    engine = start(rank, stage, accumulation=3, **zero)
    train(engine, rank, after_step=lambda count: engine.zero_grad())


def comes_straight_back(rank, stage, zero):
    engine = start(rank, stage, accumulation=3, **zero)
    with logged() as lines:
        train(engine, rank, lambda count: count == 4 and (trainfix.revert(), trainfix.apply()))
    require(not any("late" in line for line in lines), str(lines))


for name, stage, zero in (("ZeRO-2", 2, {}), ("offload", 2, OFFLOAD), ("ZeRO-3", 3, {})):
    for use in (clears_by_habit, comes_straight_back):
        repro.case(f"{use.__name__}, {name}")(partial(use, stage=stage, zero=zero))


@repro.case("training goes on between revert() and apply()")
def comes_back_later(rank):
    switches = {0: trainfix.revert, 3: trainfix.apply}
    engine = start(rank, 2, accumulation=2, **OFFLOAD)
    with logged() as lines:
        train(engine, rank, lambda count: switches.get(count, int)())
    require(not any("corrected" in line for line in lines), str(lines))


@repro.case("a late apply() says what it missed")
def says_that_it_is_late(rank):
    trainfix.revert()
    engine = start(rank, 2)
    with logged() as lines:
        report = trainfix.apply()
    require(len(lines) == 1 and "deepspeed-empty-param-group" in lines[0], str(lines))
    require("too late" in report["deepspeed-empty-param-group"].reason, "no reason says so")
    require("too late" not in report["deepspeed-zero-repeated-backward"].reason, "it is in time")
    train(engine, rank)


@repro.case("bf16 without ZeRO, where the loop clears its gradients", when=BEFORE_HOOKS)
def clears_its_own(rank):
    def clear(count):
        for weight in engine.parameters():
            weight.grad = None

    engine = start(rank, 0, bf16=True)
    train(engine, rank, after_step=clear)
    require(not trainfix.status()["deepspeed-zero0-bf16"].triggered, "it claims a correction")


@repro.case("a critic outside the engine, which shares an input with it")
def critic_outside(rank):
    def loss(call, critic, lens):
        inputs = lens(training.batch(0, 0)[0])
        return (critic(call(inputs)) - inputs).pow(2).mean()

    ours, plain = ([training.Layer(seed) for seed in range(3)] for _ in range(2))
    engine = start(rank, 1, accumulation=3, model=ours[0])
    engine.backward(loss(engine, *ours[1:]))
    (loss(*plain) / 3).backward()
    for got, want in zip(ours, plain):
        require(torch.allclose(got.weight.grad, want.weight.grad, atol=1e-7), "a gradient is off")
    require(not any(entry.triggered for entry in trainfix.status()), "it claims a correction")


@repro.case("zero_grad() compiles whole beside a live engine")
def compiles(rank):
    def clear_and_run(inputs):
        other.zero_grad()
        return other(inputs)

    engine, other = start(rank, 2), training.Layer(seed=0)
    engine.backward(engine(0, 0))
    inputs = training.batch(0, 0)[0]
    got = torch.compile(clear_and_run, backend="eager", fullgraph=True)(inputs)
    require(torch.equal(got, other(inputs)), "the result is off")


@repro.case("a ZeRO-3 optimizer is kept alive by none of the patches")
def frees_the_optimizer(rank):
    def outlives_its_engine():
        engine = start(rank, 3)
        train(engine, rank)
        alive = weakref.ref(engine.optimizer)
        engine.destroy()
        del engine
        start(rank, 0)  # DeepSpeed's debugging tables hold the latest model
        gc.collect()
        return alive() is not None

    patched = outlives_its_engine()
    trainfix.revert()
    require(patched <= outlives_its_engine(), "it stays alive")

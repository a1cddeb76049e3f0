"""Run in a stack, patched: habits, late patches, and models outside the engine."""

import contextlib
import gc
import logging
import tempfile
import weakref
from functools import partial

import torch

import trainfix
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, optimizers, startup
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require

repro = Reproducer(startup.prepare)
OFFLOAD = {"offload": True}
BEFORE_HOOKS = releases("deepspeed", fixed="0.18.3")


def start(rank, stage, model=None, optimizer=None, **fields):
    if not torch.distributed.is_initialized():
        startup.join(rank)
    model, job = (
        model or models.Net(),
        STOCK._replace(stage=stage, ranks=rank.world_size, **fields),
    )
    inner = optimizer(model) if optimizer else optimizers.optimizer_of(model, job)
    engine = startup.initialize(model, driver.config_of(job), optimizer=inner)
    engine.job = job
    return engine


def check(engine):
    return driver.check(engine.module, engine.optimizer, engine.job, models.Net)


def train(engine, rank, before_step=lambda count: None, after_step=lambda count: None):
    accumulation = engine.gradient_accumulation_steps()
    for micro_step in range(STEPS * accumulation):
        engine.backward(engine(micro_step, rank.number))
        before_step(micro_step)
        engine.step()
        after_step(micro_step)
    return check(engine)


@contextlib.contextmanager
def logged():
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    logging.getLogger("trainfix").addHandler(handler)
    yield lines


def clears_by_habit(rank, stage, fields):
    """ZeRO ignores the call, so such a loop accumulates on the releases before and after."""
    engine = start(rank, stage, accumulation=3, **fields)
    train(engine, rank, after_step=lambda count: engine.zero_grad())


def clears_by_habit_and_marks(rank, stage, fields):
    """As under accelerate, which calls `engine.step()` only after the last micro-batch."""
    engine = start(rank, stage, accumulation=3, **fields)
    for micro_step in range(STEPS * 3):
        engine.set_gradient_accumulation_boundary(micro_step % 3 == 2)
        engine.backward(engine(micro_step, rank.number))
        if micro_step % 3 == 2:
            engine.step()
        engine.module.zero_grad()
    check(engine)


def clears_out_of_step(rank, stage, fields):
    """As a trainer does that counts from each epoch's start, while the engine counts on."""
    engine = start(rank, stage, accumulation=3, **fields)
    train(engine, rank, after_step=lambda count: (count + 1) % 4 % 3 == 0 and engine.zero_grad())


def forgets_earlier_habits(rank, stage, fields):
    """The last window drops a batch in the place of a step, and has two calls that ZeRO ignores."""

    def train_after(habit):
        def before_step(count):
            if count == last or (count < last and habit == "before each step"):
                engine.zero_grad()

        def after_step(count):
            if count == last - 1:
                engine.backward(engine(99, rank.number) * 8)
            if count in (last - 1, last) or (count < last and habit == "after each step"):
                engine.zero_grad()

        engine, last = start(rank, stage, accumulation=2, **fields), 2 * (STEPS - 1)
        return train(engine, rank, before_step, after_step)

    digests = {habit: train_after(habit) for habit in (None, "before each step", "after each step")}
    require(len(set(digests.values())) == 1 and all(digests.values()), str(digests))


def comes_straight_back(rank, stage, fields):
    engine = start(rank, stage, accumulation=3, **fields)
    with logged() as lines:
        train(engine, rank, lambda count: count == 4 and (trainfix.revert(), trainfix.apply()))
    require(not any("late" in line for line in lines), str(lines))


for name, stage, fields in (("ZeRO-2", 2, {}), ("offload", 2, OFFLOAD), ("ZeRO-3", 3, {})):
    for use in (
        clears_by_habit,
        clears_by_habit_and_marks,
        clears_out_of_step,
        forgets_earlier_habits,
        comes_straight_back,
    ):
        repro.case(f"{use.__name__}, {name}")(partial(use, stage=stage, fields=fields))


@repro.case("a habit does not hide that a NaN batch was thrown away", when=BEFORE_HOOKS)
def drops_a_nan_despite_the_habit(rank):
    def spoil_then_clear(count):
        if count == 1:
            engine.set_gradient_accumulation_boundary(False)
            engine.zero_grad()
            engine.backward(engine(0, 0) * float("nan"))
            engine.zero_grad()
            engine.set_gradient_accumulation_boundary(None)

    engine = start(rank, 2, accumulation=2)
    train(engine, rank, after_step=spoil_then_clear)


class ClearsItself(torch.optim.SGD):
    """As the fused optimizers do."""

    def zero_grad(self):
        for group in self.param_groups:
            for weight in group["params"]:
                weight.grad = None


@repro.case("a NaN batch thrown away through the loop's own optimizer")
def drops_a_nan_by_the_inner_optimizer(rank):
    def throw_one_away(count):
        engine.backward(engine(0, 0) * float("nan"))
        engine.optimizer.optimizer.zero_grad()

    engine = start(rank, 2, optimizer=lambda model: ClearsItself(model.parameters(), lr=0.5))
    train(engine, rank, after_step=throw_one_away)


@repro.case("load_checkpoint() finds nothing inside a window")
def finds_no_checkpoint(rank):
    engine = start(rank, 2, accumulation=2)
    with tempfile.TemporaryDirectory() as empty:
        train(engine, rank, after_step=lambda count: count == 2 and engine.load_checkpoint(empty))


@repro.case("zero_grad() after engine.destroy()")
def clears_after_the_end(rank):
    """A trial ends inside a window, and the next one begins by clearing the same model."""
    engine = start(rank, 2, accumulation=2)
    engine.backward(engine(0, 0))
    engine.step()
    engine.destroy()
    with logged() as lines:
        engine.module.zero_grad()
    require(not lines, str(lines))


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


def clears_its_own(rank, clear):
    engine = start(rank, 0, precision="bf16")
    train(engine, rank, after_step=lambda count: list(map(clear, engine.parameters())))
    require(not trainfix.status()["deepspeed-zero0-bf16"].triggered, "it claims a correction")


for how, clear in {
    "drops": lambda weight: setattr(weight, "grad", None),
    "zeroes": lambda weight: weight.grad.data.zero_(),
}.items():
    declare = repro.case(f"bf16 without ZeRO, where the loop {how} gradients", when=BEFORE_HOOKS)
    declare(partial(clears_its_own, clear=clear))


@repro.case("bf16 without ZeRO leaves the gradients that the loop holds", when=BEFORE_HOOKS)
def holds_its_gradients(rank):
    engine = start(rank, 0, precision="bf16")
    engine.backward(engine(0, 0))
    weight = next(engine.parameters())
    weight.grad = held = weight.grad.clone().view(-1).view_as(weight)  # as in a flat buffer
    before = held.clone()
    engine.step()
    require(before.any() and torch.equal(held, before), "the step changed it")


@repro.case("ZeRO-3 claims nothing for groups that differ only in their labels")
def labelled_groups(rank):
    def optimizer(model):
        frozen, *rest = model.parameters()
        groups = [{"params": [frozen.requires_grad_(False)]}, {"params": rest}]
        labelled = [{**group, "param_names": [str(at)]} for at, group in enumerate(groups)]
        return torch.optim.SGD(labelled, lr=0.5)

    engine = start(rank, 3, optimizer=optimizer)
    engine.backward(engine(0, 0))
    engine.step()
    require(not trainfix.status()["deepspeed-zero3-frozen-group"].triggered, "it claims one")


def skips_a_local_expert(rank, overlap):
    """No other rank holds that expert, so the ranks' collectives still match."""
    startup.join(rank)
    from deepspeed.moe.layer import MoE
    from deepspeed.moe.utils import split_params_into_different_moe_groups_for_optimizer as split

    class Mixture(models.Net):
        def transform(self, hidden, micro_step, rank):
            experts = self.mixture.deepspeed_moe.experts.deepspeed_experts
            hidden = sum(expert(hidden) for expert in experts[: rank + 1])
            return super().transform(hidden, micro_step, rank)

    def train_once():
        model = Mixture()
        model.mixture = MoE(models.WIDTH, models.Layer(seed=7), num_experts=4, ep_size=2)
        model.mixture.deepspeed_moe.gate.requires_grad_(False)
        groups = split(
            {"params": [p for p in model.parameters() if p.requires_grad], "name": "all"}
        )
        optimizer = torch.optim.SGD(groups, lr=0.5)
        engine = start(rank, 1, model=model, optimizer=lambda _: optimizer, overlap=overlap)
        engine.backward(engine(0, rank.number))
        engine.step()
        return training.digest({k: v for k, v in model.named_parameters() if v.requires_grad})

    with logged() as lines:
        patched = train_once()
    trainfix.revert()
    require(patched == train_once() and not lines, f"other bits, or a claim: {lines}")


for overlap in (False, True):
    declare = repro.case(f"one rank skips an expert of its own, overlap_comm={overlap}", ranks=2)
    declare(partial(skips_a_local_expert, overlap=overlap))


@repro.case("a critic outside the engine, which shares an input with it")
def critic_outside(rank):
    def loss(call, critic, lens):
        inputs = lens(models.batch(0, 0)[0].to(rank.device))
        return (critic(call(inputs)) - inputs).pow(2).mean()

    ours, plain = ([models.Layer(seed).to(rank.device) for seed in range(3)] for _ in range(2))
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

    engine, other = start(rank, 2), models.Layer(seed=0)
    engine.backward(engine(0, 0))
    inputs = models.batch(0, 0)[0]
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

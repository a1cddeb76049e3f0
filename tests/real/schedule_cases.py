"""Run in a stack: DeepSpeed's start-up and warm-ups, around resumes and rates set by others."""

import logging
import math
from functools import partial
from unittest import mock

import torch

from trainfix.patches.deepspeed._checkpoints import saved_by_deepspeed
from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Reproducer, releases, require

RATES, WARMUP_STEPS, LONG = [0.25, 0.125], 4, 10**6
HAS_COSINE = releases("deepspeed", since="0.12.3")
SETS_NO_RATE = releases("deepspeed", fixed="0.15.3")  # later ones start at 0 by themselves
TAKES_FROZEN = releases("deepspeed", since="0.14.4")
SETTINGS = {
    "WarmupLR": {"warmup_max_lr": RATES},
    "WarmupDecayLR": {"warmup_max_lr": RATES, "total_num_steps": LONG},
    "WarmupCosineLR": {"total_num_steps": LONG},
}


def prepare():
    startup.prepare()
    if releases("torch", since="2.6").covers_installed():  # so that the unpatched side can resume
        torch.serialization.add_safe_globals(list(saved_by_deepspeed().values()))


repro = Reproducer(prepare)


def config_of(stage, precision="fp32"):
    return driver.config_of(STOCK._replace(stage=stage, ranks=1, precision=precision))


def optimizer_of(model):
    weights = list(model.parameters())
    groups = [{"params": weights[at::2], "lr": rate} for at, rate in enumerate(RATES)]
    return torch.optim.SGD(groups, lr=1)


def engine_with(name, stage=0):
    model = models.Net()
    params = {"warmup_num_steps": WARMUP_STEPS, "warmup_type": "linear", **SETTINGS[name]}
    config = {**config_of(stage), "scheduler": {"type": name, "params": params}}
    return startup.initialize(model, config, optimizer=optimizer_of(model))


def train(engine, steps):
    for step in steps:
        engine.backward(engine(step, 0))
        engine.step()
    return training.digest(startup.full_weights(engine.module))


def require_rates(optimizer, want):
    got = [group["lr"] for group in optimizer.param_groups]
    require(all(map(math.isclose, got, want)), f"the rates are {got}, not {want}")
    return got


def resume(rank, name, stage, done, **options):
    """The run that is saved has stepped its scheduler first, so it too is right unpatched."""
    startup.join(rank)
    unbroken = engine_with(name, stage)
    unbroken.lr_scheduler.step()
    train(unbroken, range(done))
    unbroken.save_checkpoint(str(rank.scratch))
    resumed = engine_with(name, stage)
    resumed.load_checkpoint(str(rank.scratch), **options)
    require_rates(resumed.optimizer, [group["lr"] for group in unbroken.optimizer.param_groups])
    want, got = (train(engine, range(done, done + 2)) for engine in (unbroken, resumed))
    require(got == want, "the resumed run differs")
    return got


for name in SETTINGS:
    has_it = HAS_COSINE if name == "WarmupCosineLR" else None
    repro.case(f"{name}: all of a checkpoint", healthy=True, when=has_it)(
        partial(resume, name=name, stage=2, done=2)
    )
    gave_the_rate = has_it or SETS_NO_RATE
    repro.case(f"{name}: no optimizer, within the warm-up", when=gave_the_rate)(
        partial(resume, name=name, stage=0, done=2, load_optimizer_states=False)
    )
for stage in (0, 1):
    repro.case(f"no optimizer, past the warm-up, ZeRO-{stage}", healthy=True, when=SETS_NO_RATE)(
        partial(resume, name="WarmupLR", stage=stage, done=5, load_optimizer_states=False)
    )


@repro.case("a rate set by hand outlasts a load, in a new or a live engine", healthy=True)
def set_by_hand(rank):
    startup.join(rank)
    engine = engine_with("WarmupLR")
    for rate in (0.0, 0.5):
        for group in engine.optimizer.param_groups:
            group["lr"] = rate
        engine.lr_scheduler.load_state_dict({"last_batch_iteration": 2})
        require_rates(engine.optimizer, [rate, rate])
        digest = train(engine, range(2))
    return digest


@repro.case("the scheduler's count set by hand, past the warm-up", healthy=True, when=SETS_NO_RATE)
def count_set_by_hand(rank):
    startup.join(rank)
    engine, plain = engine_with("WarmupLR"), models.Net()
    engine.lr_scheduler.last_batch_iteration = WARMUP_STEPS
    digest = train(engine, range(2))
    want = training.train_plainly(plain, optimizer_of(plain).step, training.numbered(2))
    training.require_close(training.weights_of(engine.module), want, 1e-5)
    return digest


@repro.case("a later scheduler finds the optimizer's own rates", healthy=True, when=SETS_NO_RATE)
def later_scheduler(rank):
    from deepspeed.runtime import lr_schedules

    optimizer = optimizer_of(models.Net())
    lr_schedules.WarmupLR(optimizer, warmup_max_lr=RATES)
    if HAS_COSINE.covers_installed():
        cosine = lr_schedules.WarmupCosineLR(optimizer, LONG)
        require(cosine.org_lrs == RATES, f"it scales {cosine.org_lrs}")
    torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5)
    return require_rates(optimizer, [rate / 2 for rate in RATES])


@repro.case(
    "a subclass with a first rate of its own",
    healthy=True,
    when=releases("deepspeed", since="0.15.3"),
)
def own_first_rate(rank):
    from deepspeed.runtime.lr_schedules import WarmupLR

    class Constant(WarmupLR):
        def get_lr(self):
            return self.max_lrs

    optimizer = optimizer_of(models.Net())
    Constant(optimizer, warmup_max_lr=RATES)
    return require_rates(optimizer, RATES)


@repro.case("an empty group, and schedules that use a later variable", healthy=True)
def later_variable(rank):
    startup.join(rank)
    model = models.Net()
    optimizer = torch.optim.SGD([{"params": []}, {"params": list(model.parameters())}], lr=0.5)
    schedules = [lambda n: decay**n if n else 1 for _ in range(2)]
    halving = torch.optim.lr_scheduler.LambdaLR(optimizer, schedules)
    engine = startup.initialize(model, config_of(1), optimizer=optimizer, lr_scheduler=halving)
    decay = 0.5
    digest = train(engine, range(2))
    require_rates(optimizer, [0.125])
    return digest


@repro.case("an empty group among equal schedules", healthy=True)
def equal_schedules(rank):
    startup.join(rank)
    model = models.Net()
    optimizer = torch.optim.SGD([{"params": []}, {"params": list(model.parameters())}], lr=0.5)
    halving = torch.optim.lr_scheduler.LambdaLR(optimizer, [lambda n: 0.5**n for _ in range(2)])
    engine = startup.initialize(model, config_of(1), optimizer=optimizer, lr_scheduler=halving)
    digest = train(engine, range(2))
    require_rates(optimizer, [0.125])
    return digest


@repro.case(
    "a rate of its own on an empty last group",
    healthy=True,
    when=releases("deepspeed", since="0.17.2"),
)
def idle_rate(rank):
    from deepspeed.runtime.lr_schedules import WarmupLR

    groups = [{"params": list(models.Net().parameters())}, {"params": [], "lr": 0.1}]
    optimizer = torch.optim.SGD(groups, lr=0.5)
    WarmupLR(optimizer, warmup_num_steps=2).step(2)
    return require_rates(optimizer, [0.5])


@repro.case(
    "half precision, resumed before its first step",
    healthy=True,
    when=releases("deepspeed", since="0.18.5"),
)
def resumed_at_once(rank):
    startup.join(rank)
    model, plain = models.Net(), models.Net()
    config = config_of(0, "bf16")
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.125)
    engine = startup.initialize(model, config, optimizer=optimizer)
    masters = [list(plain.parameters())]
    fresh = torch.optim.AdamW(masters[0], lr=0.125).state_dict()
    state = {"optimizer_state_dict": fresh, "fp32_groups": masters}
    engine.optimizer.load_state_dict({**engine.optimizer.state_dict(), **state})
    return train(engine, range(2))


@repro.case(
    "bf16, loaded only to evaluate",
    healthy=True,
    when=releases("deepspeed", since="0.18.2"),
)
def loaded_without_need(rank):
    startup.join(rank)
    job = STOCK._replace(stage=0, ranks=1, precision="bf16")
    live, evaluator = (driver.start(job, models.Net) for _ in range(2))
    train(live, range(1))
    live.save_checkpoint(str(rank.scratch))
    for engine in (live, evaluator):
        engine.load_checkpoint(str(rank.scratch), load_optimizer_states=False)
    require(evaluator(0, 0).item() == live(0, 0).item(), "the loaded model differs")
    return training.digest(training.weights_of(evaluator.module))


@repro.case("a frozen float64 weight that leads the optimizer", healthy=True, when=TAKES_FROZEN)
def wider_first_weight(rank):
    startup.join(rank)
    model = models.Net()
    model.table = torch.nn.Parameter(torch.ones(4, dtype=torch.float64), requires_grad=False)
    optimizer = torch.optim.SGD([model.table, *model.layers.parameters()], lr=0.5)
    return train(startup.initialize(model, config_of(2), optimizer=optimizer), range(2))


@repro.case("ZeRO-3 claims nothing for small gathers over Gloo", ranks=2, when=TAKES_FROZEN)
def small_gathers(rank):
    deepspeed, model = startup.join(rank), models.Net()
    driver.start(STOCK._replace(stage=3), lambda: model)
    gathered = deepspeed.zero.GatheredParameters(list(model.parameters()))
    with mock.patch.object(logging.getLogger("trainfix"), "warning") as warning, gathered:
        got = training.weights_of(model)
    training.require_close(got, training.weights_of(models.Net()), 0)
    require(not warning.called, f"it said {warning.call_args}")

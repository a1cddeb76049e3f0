"""Ways to build a scheduler or a loss that no job of the grid describes."""

from functools import partial

import torch
from torch.optim import lr_scheduler

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer, require

repro = Reproducer(startup.prepare)


def sequence(optimizer):
    stages = [
        lr_scheduler.LinearLR(optimizer, total_iters=2),
        lr_scheduler.CosineAnnealingLR(optimizer, T_max=4),
    ]
    return lr_scheduler.SequentialLR(optimizer, stages, milestones=[2])


def groups_of(model):
    first, *rest = model.parameters()
    return [{"params": [], "lr": 0.5}, {"params": [first], "lr": 0.1}, {"params": rest, "lr": 0.2}]


def require_plain_rates(engine, step_scheduler):
    plain = torch.optim.SGD(groups_of(models.Net()), lr=1)
    schedule = sequence(plain)
    for step in range(5):
        want = [group["lr"] for group in plain.param_groups[1:]]
        require(engine.get_lr() == want, f"step {step} has {engine.get_lr()}, not {want}")
        engine.backward(engine(step, 0))
        engine.step()
        step_scheduler()
        plain.step()
        schedule.step()


@repro.case("a nested scheduler that DeepSpeed is never shown")
def stepped_by_the_caller(rank):
    model = models.Net()
    optimizer = torch.optim.SGD(groups_of(model), lr=1)
    scheduler = sequence(optimizer)
    config = driver.config_of(deepspeed_job())
    engine = startup.join(rank).initialize(model=model, optimizer=optimizer, config=config)[0]
    require_plain_rates(engine, scheduler.step)


@repro.case("an optimizer factory, and a scheduler factory that counts on every group")
def built_by_factories(rank):
    def schedule(optimizer):
        optimizer.param_groups[2]["name"] = "rest"
        return sequence(optimizer)

    model = models.Net()
    engine = startup.join(rank).initialize(
        model=model,
        model_parameters=groups_of(model),
        optimizer=partial(torch.optim.SGD, lr=1),
        lr_scheduler=schedule,
        config=driver.config_of(deepspeed_job()),
    )[0]
    require_plain_rates(engine, lambda: None)


class Scorer(models.Layer):
    def forward(self, hidden):
        logits = super().forward(hidden)
        return logits.pow(2).mean(), logits


def chained(call, inputs):
    """One forward call's output is the next one's input."""
    for batch in inputs:
        yield call(call(batch)[1])[1].sum()


def one_ahead(call, inputs):
    """Each forward call runs before the backward call of the one before it."""
    waiting = call(inputs[0])[0]
    for batch in inputs[1:]:
        ready, waiting = waiting, call(batch)[0]
        yield ready
    yield waiting


def divides_once(rank, losses, by_engine):
    inputs = [models.batch(step, 0)[0] for step in range(4)]
    model, plain = Scorer(seed=0), Scorer(seed=0)
    engine = startup.join(rank).initialize(
        model=model,
        optimizer=torch.optim.SGD(model.parameters(), lr=0.5),
        config=driver.config_of(deepspeed_job(accumulation=len(inputs))),
    )[0]
    for loss in losses(engine, [batch.to(engine.device) for batch in inputs]):
        engine.backward(loss) if by_engine else loss.backward()
        engine.step()
    (sum(losses(plain, inputs)) / len(inputs)).backward()
    torch.optim.SGD(plain.parameters(), lr=0.5).step()
    training.require_close(training.weights_of(model), training.weights_of(plain), 1e-5)


for losses in (chained, one_ahead):
    for by_engine in (True, False):
        name = f"{losses.__name__}, {'engine' if by_engine else 'loss'}.backward"
        repro.case(name)(partial(divides_once, losses=losses, by_engine=by_engine))

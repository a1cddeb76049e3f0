"""Right and slightly wrong runs, to show how much the comparison with plain PyTorch can see."""

from functools import partial

from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import STEPS, deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
IN_HALF = [
    deepspeed_job(stage=0, precision="bf16"),
    deepspeed_job(stage=1, precision="bf16-fp32-sum", accumulation=2),
    deepspeed_job(stage=2, precision="bf16", ranks=3),
    deepspeed_job(stage=3, precision="bf16"),
    deepspeed_job(stage=2, precision="fp16"),
]
AT_START = [deepspeed_job(), deepspeed_job(stage=3, optimizer="adamw", decay=False)]


def train_with_a_larger_gradient(rank, job, factor):
    """Only the bias has it. With its small size and update, that is the hardest to see."""
    startup.join(rank)
    engine = driver.start(job)
    engine.module.bias.weight.register_hook(lambda gradient: gradient * factor)
    driver.advance(engine, rank, job, range(STEPS))
    driver.check(engine.module, engine.optimizer, job)


def train_and_forget_the_model(rank):
    startup.join(rank)
    job = deepspeed_job(precision="bf16")
    engine = driver.start(job)
    driver.advance(engine, rank, job, range(STEPS))
    engine.module.bias.weight.data.fill_(0.125)
    driver.check(engine.module, engine.optimizer, job)


for job in IN_HALF:
    for factor in (1.0, 1.05):
        body = partial(train_with_a_larger_gradient, job=job, factor=factor)
        repro.case(f"{factor} times: {job}", ranks=job.ranks)(body)
repro.case("a stale model", ranks=2)(train_and_forget_the_model)
for job in AT_START:
    driver.add_case(repro, job)
    driver.add_case(repro, job._replace(startup_step=True))

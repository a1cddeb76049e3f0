"""Run in a stack: `accelerator.no_sync`, entered by hand, over DeepSpeed."""

import contextlib
from functools import partial

from trainfix.repros.jobs import accelerate_deepspeed, models, trainer_deepspeed
from trainfix.repros.jobs.deepspeed import driver
from trainfix.repros.jobs.job import STEPS, STOCK
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Reproducer, Wrong, releases, require

ENGINE_COUNTS = releases("accelerate", fixed="1.8")
TOLD_WHEN_TO_STEP = releases("accelerate", since="1.8")
# Its Trainer enters no_sync at a step's last micro-batch, which accelerate 1.9 ignores for ZeRO-2.
TRAINER_INVERTS = releases("transformers", fixed="4.47") & releases("accelerate", since="1.8")
IN_TWOS = STOCK._replace(stage=1, accumulation=2)


def prepare():
    accelerate_deepspeed.prepare()
    if TRAINER_INVERTS.covers_installed():
        trainer_deepspeed.prepare()


repro = Reproducer(prepare)


def check(engine, job):
    return driver.check(engine.module, engine.optimizer, job, models.Net)


def by_hand(rank, stage, told=3, length=3):
    """The config says `told` micro-batches a step, and the loop takes `length`."""
    job = STOCK._replace(stage=stage, accumulation=told)
    accelerator, engine, optimizer = accelerate_deepspeed.start(rank, job)
    for micro_step in range(STEPS * length):
        last = (micro_step + 1) % length == 0
        with contextlib.nullcontext() if last else accelerator.no_sync(engine):
            accelerator.backward(engine(micro_step, rank.number) * told / length)
        if last:
            optimizer.step()
            optimizer.zero_grad()
    require(engine.global_steps == STEPS, f"it took {engine.global_steps} steps")
    return check(engine, job._replace(accumulation=length))


for stage in range(4):
    repro.case(f"ZeRO-{stage}", ranks=2)(partial(by_hand, stage=stage))
repro.case("steps longer than the config's", ranks=2, when=TOLD_WHEN_TO_STEP)(
    partial(by_hand, stage=1, told=2)
)
trainer_deepspeed.add_case(
    repro, "Trainer", zero_job(stage=1, ranks=2, accumulation=2), when=TRAINER_INVERTS
)


def refused(rank, **options):
    try:
        by_hand(rank, **options)
    except AssertionError as refusal:
        require("no_sync" in str(refusal), f"another error: {refusal}")
        return str(refusal)
    raise Wrong("the engine stepped where the loop did not")


for stage, told, length in ((1, 2, 3), (2, 2, 3), (1, 4, 2)):
    name = f"ZeRO-{stage} refuses steps of {length} when told {told}"
    repro.case(name, ranks=2, healthy=True, when=ENGINE_COUNTS)(
        partial(refused, stage=stage, told=told, length=length)
    )


@repro.case("a loss that the loop divides itself", ranks=2, healthy=True, when=TOLD_WHEN_TO_STEP)
def divided_by_the_loop(rank):
    accelerator, engine, _ = accelerate_deepspeed.start(rank, IN_TWOS)
    with accelerator.no_sync(engine):
        engine(0, rank.number)  # and no backward
    for micro_step in range(STEPS * 2):
        with accelerator.accumulate(engine):
            accelerator.backward(engine(micro_step, rank.number) / 2, scale_wrt_gas=False)
    return check(engine, IN_TWOS)


@repro.case("the engine driven directly", ranks=2, healthy=True)
def engine_driven_directly(rank):
    accelerator, engine, _ = accelerate_deepspeed.start(rank, IN_TWOS)
    engine.set_gradient_accumulation_boundary(True)
    for first in range(0, STEPS * 2, 2):
        with accelerator.no_sync(engine):
            engine.backward(engine(first, rank.number) / 2, scale_wrt_gas=False)
        engine.backward(engine(first + 1, rank.number) / 2, scale_wrt_gas=False)
        engine.step()
    return check(engine, IN_TWOS)

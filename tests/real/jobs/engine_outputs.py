"""`loss.backward()` under DeepSpeed, with the patch for it as it is, and made wrong on purpose."""

from functools import partial
from unittest import mock

import torch

from trainfix.patches.deepspeed import tensor_backward_scaling as scaling
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import deepspeed_job
from trainfix.repros.kit.reproducer import Reproducer

repro = Reproducer(startup.prepare)
JOB = deepspeed_job(accumulation=3, loop="tensor", output="dict", ranks=1)

for job in (JOB, JOB._replace(stage=3, precision="bf16"), JOB._replace(output="side-loss")):
    driver.add_case(repro, job)


@repro.case("torch's own loss, of logits that another output feeds")
def of_logits(rank):
    startup.join(rank)
    engine = driver.start(JOB)
    for micro_step in range(3 * JOB.accumulation):
        logits = engine(micro_step, rank.number)["logits"]
        torch.nn.functional.mse_loss(logits, torch.ones_like(logits)).backward()
        engine.step()


def with_a_wrong_patch(factor, rank):
    right = scaling._undo_division

    def wrong(engine, position, *gradients):
        sent = list(right(engine, position, *gradients))
        sent[position] = sent[position] * factor
        return tuple(sent)

    with mock.patch.object(scaling, "_undo_division", wrong):
        return driver.train(rank, JOB._replace(output="tuple"))


for factor in (0.5, 1.5):
    repro.case(f"the patch gives {factor} times")(partial(with_a_wrong_patch, factor))

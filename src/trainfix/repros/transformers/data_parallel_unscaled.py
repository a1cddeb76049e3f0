"""Trainer in fp16 on two GPUs with no launcher, on a loss that DataParallel averages rightly."""

from functools import partial
from typing import Any

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)
case = partial(add_case, repro, make_model=TakesNoCount)
job = partial(trainer_job, device="data-parallel", precision="fp16")


def own_backward(self: Any, model: Any, inputs: Any, *_: Any) -> Any:
    loss = self.compute_loss(model, self._prepare_inputs(inputs)).mean()
    loss.backward()
    return loss.detach()


case("fp16", job())
case("an overflow, with clipping", job(overflow=True, clipping=True), max_steps=4)
case("resumed", job(resume="step", optimizer="adamw"))
case("a step that scales no loss", job(), healthy=True, methods={"training_step": own_backward})
case("float32", job(precision="fp32"), healthy=True)
case("one GPU", job(device="found"), healthy=True)

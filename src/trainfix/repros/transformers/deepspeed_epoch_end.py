from __future__ import annotations

from functools import partial

from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.language import texts
from trainfix.repros.jobs.trainer import new_trainer
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

repro = Reproducer(trainer_deepspeed.prepare)
JOB, SHORT = zero_job(stage=1, accumulation=4), texts([5] * 6)
case = partial(trainer_deepspeed.add_case, repro, job=JOB, max_steps=4)


@repro.case("both count the same steps")
def same_steps(rank: Rank) -> None:
    trainer = new_trainer(rank, JOB, None, SHORT, max_steps=4, **trainer_deepspeed.join(rank, JOB))
    counted = trainer.train().global_step
    taken = trainer.model_wrapped.global_steps
    require(taken == counted, f"DeepSpeed took {taken} steps, and Trainer counted {counted}")


STEPS_AT_THE_END = releases("transformers", since="4.47")
case("the short window is a step of its own", dataset=SHORT, when=STEPS_AT_THE_END)
case("whole windows", healthy=True)

"""Prompt tuning of Llama, on rows that have a label for every token."""

from functools import partial

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer
from trainfix.repros.transformers._models import after_the_prompt, prompted

repro = Reproducer(prepare)
case, job = partial(add_case, repro), partial(trainer_job, accumulation=2, batch=2)

case("every token has a label", job(rows="unmasked"), prompted, loss_of=after_the_prompt)
case("the first has none", job(), prompted, loss_of=after_the_prompt, healthy=True)
case("no prompt", job(), healthy=True)

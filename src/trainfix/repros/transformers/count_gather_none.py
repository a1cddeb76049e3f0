from __future__ import annotations

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import USUAL, add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases

repro = Reproducer(prepare)
add_case(
    repro,
    "a second epoch",
    trainer_job(ranks=2),
    max_steps=4,
    average_tokens_across_devices=True,
    when=releases("transformers", since="4.46.2"),
)
add_case(repro, "one rank", USUAL, healthy=True)

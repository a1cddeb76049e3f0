from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import Job, trainer_job
from trainfix.repros.jobs.language import Row, batch_loss, llama, texts
from trainfix.repros.jobs.trainer import add_case, prepare, train
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers._models import of_another_name, shifted

repro = Reproducer(prepare)
JOB, ROWS = trainer_job(loss="smoothed"), texts([5] * 8)
renamed = partial(add_case, repro, job=JOB, make_model=of_another_name)
IN_PLACE = partial(batch_loss, shifts=False, label_smoothing=language.SMOOTHING)
healthy = partial(renamed, loss_of=IN_PLACE, healthy=True)


def with_embeddings(rank: Rank, job: Job, dataset: list[Row], **options: Any) -> str:
    table = llama().get_input_embeddings().weight.detach()
    rows = [{"inputs_embeds": table[row["input_ids"]], "labels": row["labels"]} for row in dataset]
    return train(rank, job, dataset=rows, **options)


renamed("a causal model that is not in the list")
add_case(repro, "one that is", JOB, healthy=True)
add_case(repro, "a masked model", JOB._replace(model="masked"), healthy=True)
healthy("labels that the user has shifted", dataset=shifted(ROWS))
renamed("`inputs_embeds`", body=with_embeddings, dataset=ROWS)
healthy("`inputs_embeds`, and shifted labels", body=with_embeddings, dataset=shifted(ROWS))
REPEATS = {"input_ids": torch.tensor([3, 4, 4, 5]), "labels": torch.tensor([-100, 4, -100, -100])}
healthy("shifted labels that happen to repeat their inputs", dataset=[REPEATS])

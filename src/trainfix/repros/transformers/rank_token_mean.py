"""Two ranks that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import token_loss
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers._models import uncounted_llama

repro = Reproducer(prepare)
case, JOB = partial(add_case, repro), trainer_job(ranks=2, rows="uneven")


def over_the_mean_count(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    count = torch.as_tensor(num_items_in_batch, device=labels.device).clone()
    torch.distributed.all_reduce(count)
    return token_loss(outputs.logits, labels, reduction="sum") / (count / 2)


case("Llama", JOB)
case("a model that takes no count", JOB, uncounted_llama)
case("rows of equal length", trainer_job(ranks=2), healthy=True)
case(
    "a loss that counts across ranks itself",
    JOB,
    loss_func=over_the_mean_count,
    healthy=True,
    when=releases("transformers", since="4.47.1", fixed="4.54"),
)
case(
    "a script that asks for each rank's mean",
    JOB,
    averaged=True,
    average_tokens_across_devices=False,
    healthy=True,
    when=releases("transformers", since="4.54"),
)

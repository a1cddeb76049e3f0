"""Two ranks that hold unequal numbers of labels."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)
case = partial(whole.case, gradient_accumulation_steps=1)

repro.case("Llama", ranks=2)(case(llama, whole.texts(whole.UNEVEN)))
repro.case("a model that takes no count", ranks=2)(
    case(whole.uncounted_llama, whole.texts(whole.UNEVEN))
)
repro.case("rows of equal length", ranks=2, healthy=True)(case(llama, whole.texts(whole.EVEN)))


def over_the_mean_count(outputs: Any, labels: Any, num_items_in_batch: Any) -> Any:
    count = torch.as_tensor(num_items_in_batch).clone()
    torch.distributed.all_reduce(count)
    return whole.token_loss(outputs.logits, labels, reduction="sum") / (count / 2)


COUNTS_BY_RANK = releases("transformers", since="4.47.1", fixed="4.54")
repro.case("a loss that counts across ranks itself", ranks=2, healthy=True, when=COUNTS_BY_RANK)(
    case(llama, whole.texts(whole.UNEVEN), loss_func=over_the_mean_count)
)
repro.case(
    "a script that asks for each rank's mean",
    ranks=2,
    healthy=True,
    when=releases("transformers", since="4.54"),
)(case(llama, whole.texts(whole.UNEVEN), whole.averaged(), average_tokens_across_devices=False))

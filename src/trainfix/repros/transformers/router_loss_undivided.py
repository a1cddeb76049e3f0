"""Trainer with accumulation, on a mixture of experts that adds its router's loss."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros.kit.reproducer import Reproducer, releases
from trainfix.repros.transformers import _whole_batch as whole

repro = Reproducer(whole.prepare)
case = partial(repro.case, when=releases("transformers", since="4.36"))
ROWS, COEFFICIENT = whole.texts(whole.EVEN), 0.25


def mixtral(coefficient: float = COEFFICIENT, balances: bool = True) -> Any:
    from transformers import MixtralConfig, MixtralForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2}
    router = {"output_router_logits": balances, "router_aux_loss_coef": coefficient}
    config = MixtralConfig(num_local_experts=3, initializer_range=0.3, **sizes, **heads, **router)
    return MixtralForCausalLM(config)


def balanced_loss(model: Any, batch: Any) -> Any:
    """The router's loss is a statistic of one micro-batch, which is one row here."""
    each = [model(input_ids=row[None]).aux_loss for row in batch["input_ids"]]
    return whole.causal_loss(model, batch) + COEFFICIENT * torch.stack(each).mean()


case("accumulation")(whole.case(mixtral, ROWS, balanced_loss))
case("two ranks", ranks=2, when=releases("transformers", since="4.54"))(
    whole.case(mixtral, ROWS, balanced_loss, gradient_accumulation_steps=2)
)
case("no accumulation", healthy=True)(
    whole.case(mixtral, ROWS, balanced_loss, gradient_accumulation_steps=1)
)
case("no router's loss", healthy=True)(whole.case(partial(mixtral, balances=False), ROWS))
case("a coefficient of zero", healthy=True)(whole.case(partial(mixtral, 0.0), ROWS))

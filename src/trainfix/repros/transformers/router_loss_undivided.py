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


def z_loss(logits: Any) -> Any:
    return COEFFICIENT * logits.logsumexp(-1).square().mean()


def with_a_z_loss(balances: bool) -> Any:
    """The user's `loss_function` gives a term of its own the right share."""

    def loss_function(logits: Any, labels: Any, *_: Any, num_items_in_batch: Any, **__: Any) -> Any:
        share = (labels != -100).sum() / num_items_in_batch
        total = whole.token_loss(logits, labels, reduction="sum")
        return total / num_items_in_batch + z_loss(logits) * share

    model = mixtral(balances=balances)
    model.loss_function = loss_function
    return model


def plus_z_loss(loss_of: Any, model: Any, batch: Any) -> Any:
    return loss_of(model, batch) + z_loss(model(input_ids=batch["input_ids"]).logits)


def bamba() -> Any:
    from transformers import BambaConfig, BambaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "mamba_n_heads": 2}
    options = {"attn_layer_indices": [0], "z_loss_coefficient": COEFFICIENT, "use_cache": False}
    return BambaForCausalLM(BambaConfig(initializer_range=0.3, **sizes, **heads, **options))


case("accumulation")(whole.case(mixtral, ROWS, balanced_loss))
case("two ranks", ranks=2, when=releases("transformers", since="4.54"))(
    whole.case(mixtral, ROWS, balanced_loss, gradient_accumulation_steps=2)
)
case("no accumulation", healthy=True)(
    whole.case(mixtral, ROWS, balanced_loss, gradient_accumulation_steps=1)
)
case("no router's loss", healthy=True)(whole.case(partial(mixtral, balances=False), ROWS))
case("a coefficient of zero", healthy=True)(whole.case(partial(mixtral, 0.0), ROWS))
later = partial(repro.case, when=releases("transformers", since="4.57"))
later("Bamba's z-loss")(whole.case(bamba, ROWS, partial(plus_z_loss, whole.causal_loss)))
later("beside a term that has its share")(
    whole.case(partial(with_a_z_loss, True), ROWS, partial(plus_z_loss, balanced_loss))
)
later("only a term that has its share", healthy=True)(
    whole.case(partial(with_a_z_loss, False), ROWS, partial(plus_z_loss, whole.causal_loss))
)

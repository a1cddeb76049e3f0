"""Step LoRA-FA on small gradients. The reference has an optimizer for each scale."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

repro = _adapters.reproducer()
case = partial(repro.case, when=releases("peft", since="0.16"))


def train(alpha: int, stop: int = -1, **options: Any) -> training.Weights:
    from peft.optimizers import create_lorafa_optimizer

    model = _adapters.adapted(lora_alpha=alpha, **options)
    build = partial(create_lorafa_optimizer, model, r=2, lora_alpha=alpha, lr=0.1)
    optimizer = build()
    trained = _adapters.trainable(model)
    for step in range(3):
        if step == stop:
            saved, optimizer = copy.deepcopy(optimizer.state_dict()), build()
            optimizer.load_state_dict(saved)
        for weight in trained.values():
            weight.grad = 1e-4 * models.batch(step, 0).reshape(-1, 2)[: len(weight)].to(
                weight.device
            )
        optimizer.step()
    return {name: weight.detach() for name, weight in trained.items()}


def require_own_scales(alpha_of_q: int) -> str:
    shared, own = train(2), train(alpha_of_q)
    want = {name: (own if ".q." in name else shared)[name] for name in shared}
    for stop in (-1, 1):
        got = train(2, stop, alpha_pattern={"q": alpha_of_q})
        training.require_close(got, want, 1e-5)
    return training.digest(got)


@case("a layer with its own alpha")
def own_alpha(rank: Rank) -> None:
    require_own_scales(16)


@case("one alpha for all layers", healthy=True)
def healthy(rank: Rank) -> str:
    return require_own_scales(2)

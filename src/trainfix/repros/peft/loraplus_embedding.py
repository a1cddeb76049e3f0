"""Step LoRA+ on gradients of 1, so that each weight moves by its learning rate."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.peft import _adapters

HAS_LORAPLUS = releases("peft", since="0.13")
RATES = {"lora_A": 0.1, "lora_B": 0.4, "lora_embedding_A": 0.01, "lora_embedding_B": 0.01}
repro = _adapters.reproducer()


def step(*targets: str, by_hand: bool = False) -> str:
    from peft.optimizers import create_loraplus_optimizer

    base = _adapters.sequence(partial(torch.nn.Embedding, 8, 4), _adapters.linear)
    model = _adapters.adapted(base, *targets)
    rates = {"lr": 0.1, "loraplus_lr_ratio": 4, "loraplus_lr_embedding": 0.01}
    optimizer = create_loraplus_optimizer(model, torch.optim.SGD, **rates)
    trained = _adapters.trainable(model)
    if by_hand:
        first, embeddings = optimizer.param_groups[:2]
        for weight in (weight for name, weight in trained.items() if "embedding" in name):
            first["params"] = [
                parameter for parameter in first["params"] if parameter is not weight
            ]
            embeddings["params"].append(weight)
    want = {name: weight.detach() - RATES[name.split(".")[3]] for name, weight in trained.items()}
    for weight in trained.values():
        weight.grad = torch.ones_like(weight)
    optimizer.step()
    got = {name: weight.detach() for name, weight in trained.items()}
    training.require_close(got, want, 1e-6)
    return training.digest(got)


@repro.case("an embedding", when=HAS_LORAPLUS)
def embedding(rank: Rank) -> None:
    step("0", "1")


@repro.case("only a linear layer", healthy=True, when=HAS_LORAPLUS)
def healthy(rank: Rank) -> str:
    return step("1")


@repro.case("the script fills the group itself", healthy=True, when=HAS_LORAPLUS)
def moved_by_hand(rank: Rank) -> str:
    return step("0", "1", by_hand=True)

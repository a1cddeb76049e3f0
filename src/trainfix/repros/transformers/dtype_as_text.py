"""Load a model whose own code gives `config.torch_dtype` to torch, as ChatGLM's does."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import saves, training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(prepare)


def reload(rank: Rank, model: Any) -> str:
    placed(model).save_pretrained(rank.scratch)
    return saves.require_model(rank.scratch, type(model), training.weights_of(model))


@repro.case("a model with code of its own")
def own_code(rank: Rank) -> None:
    stock = language.llama()

    class Own(type(stock)):  # type: ignore[misc]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.extra = torch.nn.Linear(2, 2, dtype=config.torch_dtype)

    reload(rank, Own(stock.config))


@repro.case("a stock model", healthy=True)
def healthy(rank: Rank) -> str:
    return reload(rank, language.llama())

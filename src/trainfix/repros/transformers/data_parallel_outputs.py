"""Compare the hidden states under DataParallel with those of the model alone, on the CPU."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import llama
from trainfix.repros.jobs.trainer import add_case, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(prepare)


def hidden_states(rank: Rank, replicated: bool) -> str:
    def states_of(model: Any, tokens: torch.Tensor) -> training.Weights:
        states = model(input_ids=tokens, output_hidden_states=True).hidden_states
        return {f"hidden state {at}": state.detach().cpu() for at, state in enumerate(states)}

    want, model = states_of(llama(layers=2), language.tokens()), placed(llama(layers=2))
    wrapped = torch.nn.DataParallel(model) if replicated else model
    for called in (wrapped, wrapped, model):
        got = states_of(called, placed(language.tokens()))
        training.require_close(got, want, 1e-4)
    return training.digest(got)


repro.case("DataParallel", gpus=2)(partial(hidden_states, replicated=True))
repro.case("one device", healthy=True)(partial(hidden_states, replicated=False))
add_case(repro, "Trainer on LLaVA", trainer_job(model="llava", device="data-parallel"))

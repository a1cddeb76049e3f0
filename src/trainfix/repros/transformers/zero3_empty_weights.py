"""Save a whole model under ZeRO-3 in the ways that scripts do, and load it again."""

from __future__ import annotations

from functools import partial
from typing import Any

import torch

from trainfix.repros import saves, zero3_saves
from trainfix.repros.jobs import language
from trainfix.repros.jobs.trainer import weights_of
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(zero3_saves.prepare)


def trained(rank: Rank) -> tuple[Any, Any]:
    model = language.decoder("LlamaForCausalLM", tie_word_embeddings=True)
    engine = zero3_saves.partition(rank, model)
    zero3_saves.step(engine)
    return model, engine


def every_rank(rank: Rank, passes_the_state: bool) -> None:
    model, _ = trained(rank)
    options = {"state_dict": model.state_dict()} if passes_the_state else {}
    model.save_pretrained(rank.scratch, **options)
    torch.distributed.barrier()
    saves.require_model(rank.scratch, type(model), weights_of(model))


repro.case("every rank", ranks=2)(partial(every_rank, passes_the_state=False))
repro.case("every rank, with its own state", ranks=2)(partial(every_rank, passes_the_state=True))


@repro.case("rank 0 alone", ranks=2)
def alone(rank: Rank) -> None:
    model, engine = trained(rank)
    if rank.number == 0:
        with zero3_saves.expecting_nobody():
            saves.require_stopped(partial(model.save_pretrained, rank.scratch), "every rank")
        require(not saves.tensors_in(rank.scratch), "it wrote a file all the same")
    torch.distributed.barrier()
    zero3_saves.step(engine)


@repro.case("a state that only rank 0 has", ranks=2, healthy=True)
def healthy(rank: Rank) -> str:
    """As accelerate's guide has it."""
    model, engine = trained(rank)
    state = engine._zero3_consolidated_16bit_state_dict()
    if rank.number:  # before 5 every rank writes, so let rank 0 be the last
        model.save_pretrained(rank.scratch, is_main_process=False, state_dict=state)
    torch.distributed.barrier()
    if rank.number == 0:
        model.save_pretrained(rank.scratch, state_dict=state)
    torch.distributed.barrier()
    return saves.require_model(rank.scratch, type(model), weights_of(model))

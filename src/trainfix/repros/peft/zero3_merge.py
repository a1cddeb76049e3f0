"""Merge an adapter under ZeRO-3, and compare with the same merge of whole weights."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import saves, training, zero3_saves
from trainfix.repros.jobs.trainer import weights_of
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(zero3_saves.prepare)


def merged_plainly() -> training.Weights:
    return training.weights_of(saves.adapted().merge_and_unload())


@repro.case("every rank", ranks=2)
def every_rank(rank: Rank) -> None:
    model, want = saves.adapted(), merged_plainly()
    zero3_saves.partition(rank, model)
    training.require_close(weights_of(model.merge_and_unload()), want, 1e-6)


@repro.case("rank 0 alone, and then every rank", ranks=2)
def alone(rank: Rank) -> None:
    model, want = saves.adapted(), merged_plainly()
    zero3_saves.partition(rank, model)
    if rank.number == 0:
        with zero3_saves.expecting_nobody():
            saves.require_stopped(model.merge_and_unload, "every rank")
    torch.distributed.barrier()
    training.require_close(weights_of(model.merge_and_unload()), want, 1e-6)


@repro.case("inside the script's own gather", ranks=2, healthy=True)
def healthy(rank: Rank) -> str:
    model, want = saves.adapted(), merged_plainly()
    zero3_saves.partition(rank, model)
    gather = importlib.import_module("deepspeed").zero.GatheredParameters
    with gather(list(model.parameters()), modifier_rank=0):
        got = training.weights_of(model.merge_and_unload())
    training.require_close(got, want, 1e-6)
    return training.digest(got)

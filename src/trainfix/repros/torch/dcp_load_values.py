"""Save and load a distributed checkpoint. The reference is what was saved."""

from __future__ import annotations

import importlib
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks, placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

DCP = "torch.distributed.checkpoint"


def round_trip(rank: Rank, saved: dict[str, Any], fresh: dict[str, Any]) -> None:
    dcp, folder = importlib.import_module(DCP), rank.scratch / "checkpoint"
    join_ranks(rank)
    dcp.save(saved, storage_writer=dcp.FileSystemWriter(folder))
    dcp.load(fresh, storage_reader=dcp.FileSystemReader(folder))


repro = Reproducer(lambda: importlib.import_module(DCP))
HAS_LOAD = releases("torch", since="2.2")


@repro.case("a step, and an optimizer's groups", when=HAS_LOAD)
def plain_values(rank: Rank) -> None:
    def state(step: int, rate: float) -> dict[str, Any]:
        groups = [{"lr": rate, "betas": (rate, 0.9), "params": ["weight"]}]
        momentum = {"weight": placed(torch.tensor([rate]))}
        return {"step": step, "optimizer": {"param_groups": groups, "state": momentum}}

    saved, fresh = state(7, 0.25), state(0, 1.0)
    held = fresh["optimizer"]
    round_trip(rank, saved, fresh)
    require(fresh == saved and held == saved["optimizer"], f"it loads {fresh}, and holds {held}")


@repro.case("tensors and a module", healthy=True, when=HAS_LOAD)
def healthy(rank: Rank) -> str:
    def state(seed: int) -> dict[str, Any]:
        row = placed(torch.full((2,), seed))
        return {"model": placed(models.Layer(seed)), "more": {"row": row}, "format": 1}

    saved, fresh = state(0), state(1)
    model, more = fresh["model"], fresh["more"]
    round_trip(rank, saved, fresh)
    got = training.digest({**model.state_dict(), **more})
    require(got == training.digest({**saved["model"].state_dict(), **saved["more"]}), "it differs")
    return got

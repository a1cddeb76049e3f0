"""Load a distributed checkpoint into a dict of objects, and later save that dict."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.devices import join_ranks, placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

DCP = "torch.distributed.checkpoint"
repro = Reproducer(lambda: importlib.import_module(DCP))
case = partial(repro.case, when=releases("torch", since="2.2"))


class Progress:
    def __init__(self, step: int) -> None:
        self.step = step

    def state_dict(self) -> dict[str, Any]:
        return {"step": torch.tensor(self.step)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = int(state["step"])


def save(rank: Rank, state: dict[str, Any], name: str) -> None:
    dcp = importlib.import_module(DCP)
    dcp.save(state, storage_writer=dcp.FileSystemWriter(rank.scratch / name))


def load(rank: Rank, state: dict[str, Any], name: str) -> None:
    dcp = importlib.import_module(DCP)
    dcp.load(state, storage_reader=dcp.FileSystemReader(rank.scratch / name))


def resumed(rank: Rank, progress: Progress) -> dict[str, Any]:
    join_ranks(rank)
    save(rank, {"progress": Progress(3), "model": placed(models.Layer(0))}, "first")
    state = {"progress": progress, "model": placed(models.Layer(1))}
    load(rank, state, "first")
    return state


def require_saved_step(rank: Rank, state: dict[str, Any], want: int) -> int:
    save(rank, state, "second")
    found = Progress(0)
    load(rank, {"progress": found}, "second")
    require(found.step == want, f"it saved step {found.step}, at step {want}")
    return found.step


@case("the run goes on, saves, and goes back")
def goes_on(rank: Rank) -> None:
    progress = Progress(0)
    state = resumed(rank, progress)
    progress.step += 4
    require_saved_step(rank, state, 7)
    load(rank, state, "first")
    require(progress.step == 3, f"a second load left step {progress.step}")


@case("the script reads, copies and edits what is left in the dict", healthy=True)
def edits(rank: Rank) -> int:
    state = resumed(rank, Progress(0))
    if isinstance(state["progress"], dict):
        models.Layer(2).load_state_dict(state["model"])
        torch.save(state, rank.scratch / "copy")
        torch.load(rank.scratch / "copy", weights_only=True)
        state["model"].clear()
        load(rank, state, "first")
        state["progress"]["step"] = state["progress"]["step"] + 2
    else:
        state["progress"].step += 2
    return require_saved_step(rank, state, 5)

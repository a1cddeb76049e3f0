"""Import an old DeepSpeed, look for what a patch may have left behind, and train if it can."""

from __future__ import annotations

import importlib
import importlib.util
import os

import torch

from trainfix.repros.jobs import models
from trainfix.repros.jobs.deepspeed import driver
from trainfix.repros.jobs.job import STOCK
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

SUPPLIED = {
    "numpy": ["BUFSIZE"],
    "torch.distributed.elastic.agent.server.api": ["log", "_get_socket_with_port"],
}
# DeepSpeed loads some of these only when they are first used.
PARTS = ("runtime.zero.stage2", "runtime.zero.stage_1_and_2", "runtime.zero.stage3", "autotuning")


def reproducer() -> Reproducer:
    repro = Reproducer()  # the import is what is tested, so each case does its own
    repro.case("import")(import_cleanly)
    # On a GPU, an older engine first compiles an extension.
    can_train = releases("deepspeed", since="0.10.0" if torch.cuda.is_available() else "0.14.1")
    repro.case("import and train", ranks=2, when=can_train)(import_and_train)
    return repro


def import_cleanly(rank: Rank) -> None:
    before = _names_in_neighbours()
    importlib.import_module("deepspeed")
    for part in PARTS:
        if importlib.util.find_spec(f"deepspeed.{part}"):
            importlib.import_module(f"deepspeed.{part}")
    left = _names_in_neighbours() - before
    require(not left, f"the import left {sorted(left)} behind")


def import_and_train(rank: Rank) -> None:
    if not torch.cuda.is_available():
        os.environ["DS_ACCELERATOR"] = "cpu"
    import deepspeed

    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # a minute's compiling
    driver.train(rank, STOCK._replace(accumulation=2), models.Net)


def _names_in_neighbours() -> set[str]:
    found = {"torch._six"} if importlib.util.find_spec("torch._six") else set()
    for module, names in SUPPLIED.items():
        found.update(name for name in names if hasattr(importlib.import_module(module), name))
    return found

"""Write checkpoints on two ranks, as on one node and as on two, with a slow disk."""

from __future__ import annotations

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.trainer import new_trainer, prepare, train, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

JOB, DELAY = trainer_job(ranks=2), 0.3
repro = Reproducer(prepare)


def slow_down_renames() -> None:
    rename = os.rename

    def slowly(*args: Any) -> None:
        time.sleep(DELAY)
        rename(*args)

    os.rename = slowly  # type: ignore[assignment]


def files_after(rank: Rank, folder: Path, is_a_node: bool, **options: Any) -> set[str]:
    def is_late(self: Any, *args: Any, **kwargs: Any) -> None:
        time.sleep(2 * DELAY * rank.number)
        super(type(self), self).save_model(*args, **kwargs)

    slow_down_renames()
    options.update(save_steps=2, output_dir=str(folder), methods={"save_model": is_late})
    trainer = new_trainer(rank, JOB, **options)
    if is_a_node:  # each rank keeps its own device, and is the first of its node
        trainer.args.distributed_state.local_process_index = 0
    trained(trainer)
    require(not list(folder.glob("tmp-*")), "a part of the checkpoint was not put in place")
    return {file.name for file in folder.glob("checkpoint-2/*")}


def one_disk(rank: Rank, are_nodes: bool) -> None:
    files = files_after(rank, rank.scratch / "run", are_nodes, save_on_each_node=are_nodes)
    require({"rng_state_0.pth", "rng_state_1.pth", "optimizer.pt"} <= files, f"it has {files}")


repro.case("one node", ranks=2)(partial(one_disk, are_nodes=False))
repro.case("two nodes that save to one disk", ranks=2)(partial(one_disk, are_nodes=True))


@repro.case("two nodes with a disk each", ranks=2)
def own_disks(rank: Rank) -> None:
    files = files_after(rank, rank.scratch / f"disk-{rank.number}", is_a_node=True)
    require(f"rng_state_{rank.number}.pth" in files, "this node's part of the checkpoint is gone")


repro.case("one rank", healthy=True)(partial(train, save_steps=1))

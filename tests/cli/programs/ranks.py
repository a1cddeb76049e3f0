"""Fork three gloo ranks for each scenario, and print what check_ranks() did on each."""

import contextlib
import json
import multiprocessing
import os
import sys
import time
from unittest import mock

import torch
import torch.distributed as dist

import trainfix
from trainfix.repros.kit.launchers import free_port

RANKS = 3


def check(**options):
    try:
        trainfix.check_ranks(**options)
    except trainfix.RanksError as error:
        return str(error)
    return "in step"


def alike(rank):
    if rank == 0:
        __import__("toylib")  # applied here, and pending elsewhere
    return check()


def one_skips_a_patch(rank):
    trainfix.apply(skip=["toylib-wrong-mean"] if rank == 1 else [])
    return check()


def one_is_disabled(rank):
    os.environ["TRAINFIX_DISABLE"] = str(int(rank == 0))
    trainfix.apply()
    return check()


def one_has_another_version(rank):
    if rank == 2:
        sys.path.insert(0, "other-site")
    return check()


def they_drift_between_calls(rank):
    first = check()
    if rank == 2:
        trainfix.apply("toylib-wrong-median")
    return [first, check()]


def one_never_calls(rank):
    dist.barrier()
    outcome = check(timeout=3) if rank != 2 else None
    total = torch.ones(1)
    dist.all_reduce(total)
    return [outcome, total.item()]


def the_stores_host_exits(rank):
    return check() if rank else None


def one_missed_an_earlier_meeting(rank):
    if rank != 1:
        check(timeout=0.2)
    dist.barrier()
    return [check(), check()]


def rank_0_died_in_an_earlier_attempt(rank):
    """It left its entry, which the others must not pass against: the new rank 0 differs."""
    store = dist.distributed_c10d._get_default_store()
    if rank == 0:
        with mock.patch("time.sleep", side_effect=SystemExit), contextlib.suppress(SystemExit):
            check()
        trainfix.apply("toylib-wrong-median")
    dist.barrier()
    while rank == 0 and store.add("trainfix/round/1/arrived", 0) < RANKS:
        time.sleep(0.01)
    return check()


def rank_0_never_calls(rank):
    outcome = check(timeout=0.2) if rank else None
    dist.barrier()
    return outcome


def run_rank(scenario, rank, port, pipe, started):
    trainfix.apply()
    dist.init_process_group("gloo", f"tcp://127.0.0.1:{port}", rank=rank, world_size=RANKS)
    started.wait()
    pipe.send(scenario(rank))


def run(scenario):
    forks = multiprocessing.get_context("fork")
    port, started, pipes, processes = free_port(), forks.Barrier(RANKS), [], []
    for rank in range(RANKS):
        ours, theirs = forks.Pipe()
        processes.append(
            forks.Process(target=run_rank, args=(scenario, rank, port, theirs, started))
        )
        processes[-1].start()
        theirs.close()
        pipes.append(ours)
    outcomes = [pipe.recv() for pipe in pipes]
    for process in processes:
        process.join()
    return outcomes


if __name__ == "__main__":
    found = {name: run(globals()[name]) for name in sys.argv[1:]}
    print(json.dumps({**found, "without a group": check()}))

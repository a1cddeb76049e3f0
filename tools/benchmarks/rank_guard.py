"""What the guards, and the cures, of ranks on different layers cost a healthy step on two ranks.

    python dev.py on default -m tools.benchmarks.rank_guard

Each patch is switched on and off between steps of one run. The figures are the median ratio of
the training thread's processor time, and the most bytes of whole gradients in a backward pass.
"""

from __future__ import annotations

import os
import statistics
import time
from functools import partial
from typing import Any, Callable

import torch

import trainfix
from tools import results
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit import runner
from trainfix.repros.kit.reproducer import Rank, Reproducer

LAYERS, WIDTH, ROWS, PAIRS = 24, 256, 512, 15
COSTS = {
    "deepspeed-rank-unused-guard": ("ZeRO-2", "ZeRO-3"),
    "torch-fsdp2-rank-unused-guard": ("FSDP2",),
    "deepspeed-zero2-rank-unused": ("ZeRO-2",),
    "torch-fsdp2-rank-unused": ("FSDP2",),
}


def new_step(rank: Rank, model: Any, sharding: str) -> Callable[[], None]:
    inputs = torch.randn(ROWS, WIDTH)
    if sharding == "FSDP2":
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        join_ranks(rank)
        mesh = init_device_mesh("cpu", (rank.world_size,))
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
    optimizer: Any = torch.optim.AdamW(model.parameters(), lr=1e-5)
    backward: Any = torch.Tensor.backward
    if sharding != "FSDP2":
        startup.join(rank)
        zero = {"stage": int(sharding[-1]), "reduce_bucket_size": 200_000, "overlap_comm": False}
        zero["stage3_param_persistence_threshold"] = 0
        config = {"train_micro_batch_size_per_gpu": ROWS, "zero_optimization": zero}
        model = optimizer = startup.initialize(model, config, optimizer=optimizer)
        backward = model.backward

    def step() -> None:
        backward(model(inputs).pow(2).mean())
        optimizer.step()
        optimizer.zero_grad()

    return step


def measure(rank: Rank, patch: str, sharding: str) -> str:
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(LAYERS)))
    weights, held, is_on = list(model.parameters()), [0, 0], True
    for weight in weights[::2]:  # so that gradients do not fade into slow denormals
        torch.nn.init.normal_(weight, std=WIDTH**-0.5)
    trainfix.apply(patch)
    step = new_step(rank, model, sharding)

    def weigh(_: object) -> None:
        held[is_on] = max(held[is_on], sum(w.grad.nbytes for w in weights if w.grad is not None))

    weights[0].register_hook(weigh)
    ratios = []
    for _ in range(PAIRS + 3):
        seconds = [0.0, 0.0]
        for is_on in (False, True):
            (trainfix.apply if is_on else trainfix.revert)(patch)
            step()
            start = time.thread_time()
            step()
            seconds[is_on] = time.thread_time() - start
        ratios.append(seconds[True] / seconds[False])
    memory = f", {held[0] / 1e6:.1f} MB of gradients become {held[1] / 1e6:.1f}"
    return f"{statistics.median(ratios[3:]):.3f}x" + memory * (sharding == "ZeRO-2")


repro = Reproducer(startup.prepare)
for _patch, _shardings in COSTS.items():
    for _sharding in _shardings:
        repro.case(f"{_patch} under {_sharding}", ranks=2, seconds=600)(
            partial(measure, patch=_patch, sharding=_sharding)
        )

if __name__ == "__main__":
    rows = []
    for outcome in runner.run("tools.benchmarks.rank_guard", defaults=True, env=os.environ):
        figures = "; ".join(filter(None, outcome.results)) or outcome.detail
        print(f"{outcome.case}: {figures}")
        rows.append({"patch": outcome.case, "a healthy step's processor time, by rank": figures})
    results.save("rank-guards", {}, *rows)

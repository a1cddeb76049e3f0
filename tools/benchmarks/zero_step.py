"""One rank of ZeRO on 200 parameter tensors, which answers each line of stdin.

"step": time an optimizer step. "start over": go on in a new process, with a new engine.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path
from typing import BinaryIO, NoReturn, TextIO

import torch

import trainfix  # TRAINFIX_DEFAULTS says whether it patches
from tools.benchmarks.measuring import Timed, peak_megabytes, timed
from trainfix.repros.jobs.deepspeed import startup
from trainfix.repros.kit.reproducer import Rank

START_OVER = 3  # an exit code


def new_step(stage: int, accumulation: int, scratch: Path) -> Timed:
    deepspeed = startup.join(Rank(0, 1, scratch))
    torch.manual_seed(0)
    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(100)))
    for layer in model:  # so that gradients neither fade into slow denormals nor overflow
        torch.nn.init.normal_(layer.weight, std=1 / 16)
    config = {
        "train_micro_batch_size_per_gpu": 64,
        "gradient_accumulation_steps": accumulation,
        "zero_optimization": {"stage": stage, "reduce_bucket_size": 1_000_000},
    }
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
    inputs = torch.randn(64, 256)

    def step() -> None:
        for _ in range(accumulation):
            engine.backward(engine(inputs).pow(2).mean())
            engine.step()

    return timed(step)


def loaded_patches() -> list[trainfix.Patch]:
    """Not from status(), which would load them on the unpatched side too."""
    modules = [
        module for name, module in sys.modules.items() if name.startswith("trainfix.patches.")
    ]
    return [module.patch for module in modules if hasattr(module, "patch")]


def serve(orders: BinaryIO, answers: TextIO, step: Timed) -> NoReturn:
    seconds = 0.0
    while True:
        triggered = any(patch.triggered for patch in loaded_patches())
        answer = {"seconds": seconds, "peak": peak_megabytes(), "triggered": triggered}
        print(json.dumps(answer), file=answers, flush=True)
        order = orders.readline().strip()
        if order != b"step":
            os._exit(START_OVER if order else 0)
        seconds = step()


def main() -> None:
    orders, answers = open(0, "rb", buffering=0), os.fdopen(os.dup(1), "w")  # noqa: SIM115
    os.dup2(2, 1)  # DeepSpeed logs to stdout
    os.environ.update(
        RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="1"
    )
    startup.prepare()
    stage, accumulation = map(int, sys.argv[1:])
    status = START_OVER if orders.readline() else 0
    while status == START_OVER:
        with tempfile.TemporaryDirectory() as scratch:
            if os.fork() == 0:
                serve(orders, answers, new_step(stage, accumulation, Path(scratch)))
            status = os.waitstatus_to_exitcode(os.wait()[1])


if __name__ == "__main__":
    main()

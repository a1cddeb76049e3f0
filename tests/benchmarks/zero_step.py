"""One rank of ZeRO on 200 parameter tensors: a timed optimizer step for each line of stdin."""

import json
import os
import sys
import tempfile
from pathlib import Path

import torch

import trainfix
from tests.benchmarks.measuring import peak_megabytes, timed
from trainfix.repros.deepspeed import _start
from trainfix.repros.kit.reproducer import Rank

answers = os.fdopen(os.dup(1), "w")
os.dup2(2, 1)  # DeepSpeed logs to stdout
stage, accumulation = map(int, sys.argv[1:])
os.environ.update(
    RANK="0", LOCAL_RANK="0", WORLD_SIZE="1", MASTER_ADDR="127.0.0.1", MASTER_PORT="1"
)
scratch = tempfile.TemporaryDirectory()
_start.prepare()
deepspeed = _start.join(Rank(0, 1, Path(scratch.name)))

torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(100)))
config = {
    "train_micro_batch_size_per_gpu": 64,
    "gradient_accumulation_steps": accumulation,
    "zero_optimization": {"stage": stage, "reduce_bucket_size": 1_000_000},
}
for layer in model:  # so that gradients do not fade into slow denormals
    torch.nn.init.orthogonal_(layer.weight)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=config)[0]
inputs = torch.randn(64, 256)


def step():
    for _ in range(accumulation):
        engine.backward(engine(inputs).pow(2).mean())
        engine.step()


for _ in sys.stdin:
    answer = {"seconds": timed(step)(), "peak": peak_megabytes()}
    answer["triggered"] = any(entry.triggered for entry in trainfix.status())
    print(json.dumps(answer), file=answers, flush=True)

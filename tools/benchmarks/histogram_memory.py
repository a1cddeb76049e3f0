"""The peak of extra memory in each histogram of a bf16 tensor, as a share of the tensor."""

from __future__ import annotations

import json
from functools import partial
from typing import Callable

import torch

import trainfix
from tools.benchmarks.measuring import extra_megabytes


def entry_points() -> dict[str, Callable[[torch.Tensor], object]]:
    import wandb
    from tensorboardX import summary as tensorboardx
    from torch.utils.tensorboard import summary as tensorboard

    return {
        "histc": lambda values: values.histc(64),
        "torch.histogram": lambda values: values.histogram(64),
        "torch.histogram with weights": lambda values: values.histogram(64, weight=values),
        "torch.histogramdd": lambda values: torch.histogramdd(values.view(-1, 2), [8, 8]),
        "wandb.Histogram": wandb.Histogram,
        "wandb.log's encoder": wandb.util.json_dumps_safer_history,
        "torch.utils.tensorboard": lambda values: tensorboard.histogram("x", values, 64),
        "tensorboardX": lambda values: tensorboardx.histogram("x", values, 64),
    }


def shares(count: int) -> dict[str, float]:
    values = torch.randn(count // 100).bfloat16().repeat(100)
    found = {}
    for name, histogram in entry_points().items():
        histogram(values[:100_000])  # loads the code
        found[name] = extra_megabytes(partial(histogram, values)) / (count * 2 / 2**20)
    return found


if __name__ == "__main__":
    trainfix.apply()
    print(json.dumps(shares(100_000_000)))

"""A script that knows nothing of trainfix. Each rank writes down what toylib computes."""

import json
import os
import sys

import toylib
from toylib import order


def results(batch=None):
    return [toylib.mean([1, 2]), order.median([9, 1, 5])]


def in_a_spawned_worker():
    from torch.utils.data import DataLoader

    [found] = DataLoader([0], num_workers=1, collate_fn=results, multiprocessing_context="spawn")
    return found


if __name__ == "__main__":
    rank = os.environ.get("RANK") or os.environ.get("PMI_RANK") or "0"
    found = in_a_spawned_worker() if "--worker" in sys.argv else results()
    with open(f"rank-{rank}.json", "w") as file:
        json.dump(found, file)

"""Import accelerate beside an old huggingface_hub, and train."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import training
from trainfix.repros.jobs import models
from trainfix.repros.jobs.accelerate import new_accelerator
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

SPLIT = "split_torch_state_dict_into_shards"
repro = Reproducer()  # the import is what is tested


@repro.case("import, train and save")
def train_and_save(rank: Rank) -> None:
    hub = importlib.import_module("huggingface_hub")
    can_split = hasattr(hub, SPLIT)
    accelerator = new_accelerator(rank)
    require(hasattr(hub, SPLIT) == can_split, f"the import left {SPLIT} behind")

    model, plain = models.Net(), placed(models.Net())
    model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters(), lr=0.5))
    got = training.train_plainly(model, optimizer.step, training.numbered(2))
    want = training.train_plainly(
        plain, torch.optim.SGD(plain.parameters(), lr=0.5).step, training.numbered(2)
    )
    training.require_close(got, want, 0)

    if not hasattr(accelerator, "save_model"):  # it came with accelerate 0.21
        return
    try:
        # The size is a number, because huggingface_hub 0.21 does not take the default, "10GB".
        accelerator.save_model(model, "saved", max_shard_size=10**9, safe_serialization=False)
    except ImportError as refusal:
        # From 1.13 accelerate imports the function only here, and the error is its own.
        is_supplied = hasattr(importlib.import_module("accelerate.accelerator"), SPLIT)
        cause = "accelerate==0.31" if is_supplied else SPLIT
        require(not can_split and cause in str(refusal), f"it said: {refusal}")
    else:
        training.require_close(torch.load("saved/pytorch_model.bin", map_location="cpu"), want, 0)

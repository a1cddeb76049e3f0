"""Under torchrun: rank 1 dies while rank 0 is in check_ranks(), and the next attempt is healthy."""

import os
import sys
import time

import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # noqa: F401

import trainfix

store, rank, world_size = next(dist.rendezvous("env://"))
for _ in range(2):
    # Like NCCL, and unlike Gloo, this backend reads no addresses that a dead rank left behind.
    dist.init_process_group("fake", store=store, rank=rank, world_size=world_size)
    if (os.environ["TORCHELASTIC_RESTART_COUNT"], rank) == ("0", 1):
        while not dist.distributed_c10d._get_default_store().add("trainfix/round/1/arrived", 0):
            time.sleep(0.05)
        sys.exit("a passing fault")
    trainfix.check_ranks(timeout=60)
    print("in step", flush=True)
    dist.destroy_process_group()

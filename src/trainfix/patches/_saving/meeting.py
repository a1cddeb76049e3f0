"""Find out whether every rank of a group has made the same call, without a collective.

A collective that one rank enters alone hangs, or pairs with another that the rest are in. So the
ranks meet in the process group's store, where the first verdict that is posted holds for all.
"""

from __future__ import annotations

import time
from typing import Any

# Seconds. Scripts often let the first rank save alone. If another one calls, all are likely to,
# and the first may still be writing an earlier file.
PATIENCE_ALONE, PATIENCE = 20.0, 300.0


def everyone_comes(group: Any) -> bool:
    import torch.distributed as dist
    from deepspeed.comm import get_global_rank

    size, is_first = dist.get_world_size(group), dist.get_rank(group) == 0
    store = dist.distributed_c10d._get_default_store()
    counter = f"trainfix/saves/{get_global_rank(group, 0) if group else 0}/{size}"
    number = int(store.compare_set(counter, "", "0"))
    arrivals, start = f"{counter}/{number}/arrivals", time.monotonic()
    count = store.add(arrivals, 1)
    while count < size:
        if time.monotonic() - start > (PATIENCE_ALONE if is_first and count == 1 else PATIENCE):
            break
        time.sleep(0.05)
        count = store.add(arrivals, 0)
    verdict = store.compare_set(f"{counter}/{number}/verdict", "", str(count >= size))
    store.compare_set(counter, str(number), str(number + 1))
    return bool(verdict == b"True")

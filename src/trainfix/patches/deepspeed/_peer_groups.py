"""Keep the ranks' collectives in step when only some of them lose a parameter group.

Ranks tell each other through the process group's store. A collective would have to be paid by
healthy runs too; here a rank that lost no group only writes, and waits for nobody.
"""

from __future__ import annotations

import itertools
import json
import time
from typing import Any, NamedTuple

from trainfix.patches.deepspeed import _device

GROUP_NORMS = ("get_grad_norm_direct", "complete_grad_norm_calculation_for_cpu_offload")
_engines = itertools.count()  # every rank builds them in one order
_STALE_SECONDS = 3  # the store may hold a notice from before a restart, until its rank gets here


class Groups(NamedTuple):
    count: int  # type: ignore[assignment]
    frozen: list[int]  # the positions of those that were removed for it
    has_experts: bool


class Notices:
    """What the ranks say of one engine's groups."""

    def __init__(self, mine: Groups) -> None:
        import torch.distributed as dist

        self._mine, self._dist = mine, dist
        self._prefix = f"trainfix/groups/{dist.get_world_size()}/{next(_engines)}/"
        has_store = dist.get_backend() != "mpi"
        self._store = dist.distributed_c10d._get_default_store() if has_store else None
        if self._store is not None:
            self._store.set(f"{self._prefix}{dist.get_rank()}", json.dumps(mine))

    def of_each_in(self, group: Any) -> list[Groups]:
        return [self._read(rank) for rank in self._ranks_of(group)]

    def next_agrees(self, group: Any) -> bool:
        """On which groups are frozen. If the ranks differ at all, one differs from its next."""
        ranks = self._ranks_of(group)
        following = ranks[(ranks.index(self._dist.get_rank()) + 1) % len(ranks)]
        deadline = time.monotonic() + _STALE_SECONDS
        while self._read(following).frozen != self._mine.frozen:
            if time.monotonic() > deadline:
                return False
            time.sleep(0.05)
        return True

    def _read(self, rank: int) -> Groups:
        if self._store is None:
            return self._mine
        return Groups(*json.loads(self._store.get(f"{self._prefix}{rank}")))

    def _ranks_of(self, group: Any) -> list[int]:
        if group is None or group is self._dist.group.WORLD:
            return list(range(self._dist.get_world_size()))
        if hasattr(self._dist, "get_process_group_ranks"):
            return list(self._dist.get_process_group_ranks(group))
        return list(self._dist.distributed_c10d._pg_group_ranks[group])  # before torch 1.13


def join_remaining_norms(optimizer: Any, missing: int) -> None:
    """ZeRO-1 and ZeRO-2 sum each group's squared norm over the model-parallel ranks.

    After its last group, this rank adds zeros to the `missing` sums that others still make.
    """
    import torch

    def extended(group_norm: Any) -> Any:
        def with_the_rest(*args: Any, **kwargs: Any) -> Any:
            norm = group_norm(*args, **kwargs)
            if not any(argument is optimizer.params_in_partition[-1] for argument in args):
                return norm
            rest = torch.zeros(missing, 1, dtype=torch.float32, device=_device.current())
            for square in rest:
                optimizer._model_parallel_all_reduce(square, torch.distributed.ReduceOp.SUM)
            own = torch.as_tensor(norm, dtype=torch.float32).to(rest.device)
            whole = (own**2 + rest.sum()).sqrt()
            whole = whole.masked_fill((own < 0) | ~whole.isfinite(), -1)  # DeepSpeed's "invalid"
            return whole.to(norm) if torch.is_tensor(norm) else whole.item()

        return with_the_rest

    # On the instance, so that the ranks stay in step even if the patch is reverted.
    for name in GROUP_NORMS:
        setattr(optimizer, name, extended(getattr(optimizer, name)))

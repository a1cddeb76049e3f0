"""Let the suite's own helpers work without a GPU."""

from __future__ import annotations

import importlib
from typing import Any, Callable, Iterable

import torch


def install() -> None:
    common, util = map(importlib.import_module, ("unit.common", "unit.util"))
    vars(util)["bf16_required_version_check"] = lambda *_, **__: True  # it looks for NCCL
    vars(common)["reduce_boolean_flags"] = _reduce_flags
    parallel = torch.nn.parallel.DistributedDataParallel  # what many tests compare with
    construct = parallel.__init__

    def on_the_cpu(self: Any, module: Any, *_: Any, **options: Any) -> None:
        construct(self, module, **{**options, "device_ids": None, "output_device": None})

    parallel.__init__ = on_the_cpu


def _reduce_flags(flag: bool, op: Callable[[Iterable[bool]], bool] = all) -> bool:
    flags = torch.zeros(torch.distributed.get_world_size())
    flags[torch.distributed.get_rank()] = bool(flag)
    torch.distributed.all_reduce(flags)
    return op(flags.bool().tolist())

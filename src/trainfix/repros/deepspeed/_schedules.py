"""Step one of DeepSpeed's schedulers on its own, over Adam with two groups."""

from __future__ import annotations

import importlib
from typing import Any, Sequence

import torch

from trainfix.repros.kit.reproducer import require

Groups = Sequence[Any]


def prepare() -> None:
    importlib.import_module("deepspeed.runtime.lr_schedules")


def history(name: str, steps: int, beta2: Sequence[float] = (0.99, 0.99), **options: Any) -> Groups:
    """After each step, a copy of the groups' settings."""
    from deepspeed.runtime import lr_schedules

    groups = [{"params": [torch.nn.Parameter(torch.ones(1))], "betas": (0.9, b)} for b in beta2]
    optimizer = torch.optim.Adam(groups, lr=1.0)
    scheduler, seen = getattr(lr_schedules, name)(optimizer, **options), []
    for _ in range(steps):
        scheduler.step()
        seen.append([dict(group) for group in optimizer.param_groups])
    return seen


def require_same(got: list[float], want: Sequence[float], what: str) -> list[float]:
    same = len(got) == len(want) and all(abs(a - b) < 1e-9 for a, b in zip(got, want))
    require(same, f"{what}: {[round(rate, 4) for rate in got]}, and not {list(want)}")
    return got

"""Compare GRPO's advantages with the formula that each value of `scale_rewards` stands for."""

from __future__ import annotations

from typing import Any, Sequence

import torch

from trainfix.repros import training
from trainfix.repros.jobs import trl
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Rank, releases

HAS_THE_NAMES = releases("trl", since="0.22")
REWARDS = torch.tensor([[0.0, 1.0], [2.0, 7.0]])
repro = trl.reproducer("GRPO")


def rewarding(rank: Rank, rewards: Sequence[float], job: Job = trl.GRPO, **options: Any) -> Any:
    """A trainer whose completions get these rewards, whatever they are."""
    given = {"reward_funcs": lambda **_: list(rewards)}
    return trl.new_trainer(rank, job, [{"prompt": "a"}], given=given, **options)


def advantages(rank: Rank, rewards: Sequence[float], **options: Any) -> dict[str, torch.Tensor]:
    trainer, prompts = rewarding(rank, rewards, **options), [{"prompt": text} for text in "aabb"]
    return {"advantages": trainer._generate_and_score_completions(prompts)["advantages"].cpu()}


def require_divided(rank: Rank, divisor: Any, **options: Any) -> None:
    want = {"advantages": ((REWARDS - REWARDS.mean(1, keepdim=True)) / divisor).flatten()}
    training.require_close(advantages(rank, REWARDS.flatten().tolist(), **options), want, 1e-5)


@repro.case("the default, and False")
def by_group(rank: Rank) -> None:
    require_divided(rank, REWARDS.std(1, keepdim=True) + 1e-4)
    require_divided(rank, 1, scale_rewards=False)


@repro.case("batch", when=HAS_THE_NAMES)
def by_batch(rank: Rank) -> None:
    require_divided(rank, REWARDS.std() + 1e-4, scale_rewards="batch")


@repro.case("equal rewards", healthy=True)
def healthy(rank: Rank) -> str:
    return training.digest(advantages(rank, [1.0] * 4))

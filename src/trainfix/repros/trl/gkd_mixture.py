"""Compare GKD's loss and its gradient with the generalized Jensen-Shannon divergence."""

from __future__ import annotations

import importlib
from typing import Any

import torch
from torch.distributions import Categorical, kl_divergence

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

HAS_GKD = releases("trl", since="0.11", fixed="0.26")
MIXES_LOGARITHMS = releases("trl", since="0.11", fixed="0.11.3")
STUDENT, TEACHER = 2 * torch.randn(2, 2, 3, 5, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([[-100, 1, 2], [3, 4, -100]])
TEMPERATURE = 2.0
repro = Reproducer(lambda: importlib.import_module("transformers.trainer"))


def divergence(logits: Any, beta: float) -> Any:
    student, teacher = (Categorical(logits=side / TEMPERATURE) for side in (logits, TEACHER))
    if beta in (0, 1):
        return kl_divergence(student, teacher) if beta else kl_divergence(teacher, student)
    mixture = Categorical(beta * teacher.probs + (1 - beta) * student.probs)
    return beta * kl_divergence(teacher, mixture) + (1 - beta) * kl_divergence(student, mixture)


def compare(beta: float) -> str:
    from trl import GKDTrainer

    logits = STUDENT.clone().requires_grad_()
    losses = (
        GKDTrainer.generalized_jsd_loss(logits, TEACHER, LABELS, beta, TEMPERATURE),
        divergence(logits, beta)[LABELS != -100].mean(),
    )
    got, want = (
        {"loss": loss.detach(), "gradient": torch.autograd.grad(loss, logits)[0]} for loss in losses
    )
    training.require_close(got, want, 1e-5)
    return training.digest(got)


@repro.case("at 0.1, 0.9, 0 and 1", when=HAS_GKD)
def uneven(rank: Rank) -> None:
    for beta in (0.1, 0.9, 0.0, 1.0):
        compare(beta)


@repro.case("at 0.5", healthy=not MIXES_LOGARITHMS.covers_installed(), when=HAS_GKD)
def even(rank: Rank) -> str:
    return compare(0.5)

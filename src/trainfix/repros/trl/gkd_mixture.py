"""Compare GKD's loss and its gradient with the generalized Jensen-Shannon divergence."""

from __future__ import annotations

import torch

from trainfix.repros import training
from trainfix.repros.jobs import objectives, trl
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases

HAS_GKD = releases("trl", since="0.11", fixed="0.26")
MIXES_LOGARITHMS = releases("trl", since="0.11", fixed="0.11.3")
STUDENT, TEACHER = 2 * torch.randn(2, 2, 3, 5, generator=torch.Generator().manual_seed(0))
LABELS = torch.tensor([[-100, 1, 2], [3, 4, -100]])
TEMPERATURE = 2.0
repro = trl.reproducer("GKD")


def compare(beta: float) -> str:
    from trl import GKDTrainer

    logits = STUDENT.clone().requires_grad_()
    losses = (
        GKDTrainer.generalized_jsd_loss(*map(placed, (logits, TEACHER, LABELS)), beta, TEMPERATURE),
        objectives.divergence(logits / TEMPERATURE, TEACHER / TEMPERATURE, beta)[
            LABELS != -100
        ].mean(),
    )
    got, want = (
        {"loss": loss.detach().cpu(), "gradient": torch.autograd.grad(loss, logits)[0]}
        for loss in losses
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

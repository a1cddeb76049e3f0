"""Resume Trainer from one of its checkpoints."""

from __future__ import annotations

import numpy
import torch

from trainfix.repros.jobs.trainer import new_trainer, prepare, resume, train
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.refusals import Stranger, require_refused

repro = Reproducer(prepare)
repro.case("resume")(resume)
repro.case("train from the start", healthy=True)(train)


@repro.case("a foreign class")
def refuse_strangers(rank: Rank) -> None:
    trainer = new_trainer(rank)
    file = rank.scratch / "rng_state.pth"
    torch.save({"numpy": numpy.random.get_state(), "extra": Stranger()}, file)
    require_refused(lambda: trainer._load_rng_state(str(rank.scratch)), "Stranger")
    require_refused(lambda: torch.load(file), "_reconstruct")

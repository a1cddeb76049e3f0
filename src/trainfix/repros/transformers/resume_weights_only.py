"""Resume Trainer from one of its checkpoints."""

from __future__ import annotations

import numpy
import torch

from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.refusals import Stranger, require_refused
from trainfix.repros.transformers import _trainer

repro = Reproducer(_trainer.prepare)
repro.case("resume")(_trainer.resume)
repro.case("train from the start", healthy=True)(_trainer.train)


@repro.case("a foreign class")
def refuse_strangers(rank: Rank) -> None:
    trainer = _trainer.new_trainer(rank, _trainer.gpt2())
    file = rank.scratch / "rng_state.pth"
    torch.save({"numpy": numpy.random.get_state(), "extra": Stranger()}, file)
    require_refused(lambda: trainer._load_rng_state(str(rank.scratch)), "Stranger")
    require_refused(lambda: torch.load(file), "_reconstruct")

"""Resume Trainer from one of its checkpoints, with NumPy's generator where it was."""

from __future__ import annotations

import numpy
import torch

from trainfix.repros.jobs.trainer import new_trainer, prepare, resume, train
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require
from trainfix.repros.refusals import Stranger, require_refused

IS_RESTRICTED = releases("transformers", since="4.51", fixed="4.52")
repro = Reproducer(prepare)
repro.case("resume")(resume)
repro.case("train from the start", healthy=True)(train)


@repro.case("NumPy's next draws")
def draws(rank: Rank) -> None:
    trainer = new_trainer(rank)
    numpy.random.standard_normal(3)  # which leaves one in the generator's cache
    trainer._save_rng_state(str(rank.scratch))
    want = numpy.random.standard_normal(1000)
    trainer._load_rng_state(str(rank.scratch))
    require((numpy.random.standard_normal(1000) == want).all(), "NumPy draws other numbers")


@repro.case("a foreign class", when=IS_RESTRICTED)
def refuse_strangers(rank: Rank) -> None:
    trainer, file = new_trainer(rank), rank.scratch / "rng_state.pth"
    torch.save({"numpy": numpy.random.get_state(), "extra": Stranger()}, file)
    require_refused(lambda: trainer._load_rng_state(str(rank.scratch)), "Stranger")
    require_refused(lambda: torch.load(file, weights_only=True), "_reconstruct")

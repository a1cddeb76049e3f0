from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import texts
from trainfix.repros.jobs.trainer import checkpoint, new_trainer, prepare, trained
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(prepare)


def resumed(rank: Rank, rows: int) -> str:
    """From the first of three steps in the first epoch, on into the second."""
    job, dataset = trainer_job(accumulation=2), texts([5] * rows)
    unbroken = new_trainer(rank, job, dataset=dataset, max_steps=4, save_steps=1)
    unbroken.train()
    # Nothing draws here, and old releases fail to load it.
    (rank.scratch / "run" / "checkpoint-1" / "rng_state.pth").unlink()
    again = new_trainer(rank, job, dataset=dataset, max_steps=4)
    digest = trained(again, checkpoint(rank, 1))
    got, want = (training.weights_of(trainer.model) for trainer in (again, unbroken))
    training.require_close(got, want, 1e-6)
    return digest


repro.case("a short last window")(partial(resumed, rows=5))
repro.case("whole windows", healthy=True)(partial(resumed, rows=6))

from __future__ import annotations

from functools import partial

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers import _whole_batch as whole
from trainfix.repros.transformers._trainer import llama

repro = Reproducer(whole.prepare)


def resume(rank: Rank, rows: int) -> str:
    """From the first of three steps in the first epoch, on into the second."""
    texts = whole.texts([5] * rows)
    options = {"gradient_accumulation_steps": 2, "max_steps": 4, "save_steps": 1}
    unbroken = whole.new_trainer(rank, llama(), texts, None, save_strategy="steps", **options)
    unbroken.train()
    saved = rank.scratch / "run" / "checkpoint-1"
    (saved / "rng_state.pth").unlink()  # nothing draws here, and old releases fail to load it
    resumed = whole.new_trainer(rank, llama(), texts, None, **options)
    resumed.train(resume_from_checkpoint=str(saved))
    got, want = (training.weights_of(trained.model) for trained in (resumed, unbroken))
    training.require_close(got, want, 1e-6)
    return training.digest(got)


repro.case("a short last window")(partial(resume, rows=5))
repro.case("whole windows", healthy=True)(partial(resume, rows=6))

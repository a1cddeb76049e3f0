"""Resume a run that is about to stop early, and see where it stops."""

from __future__ import annotations

from typing import Any

from trainfix.repros.jobs.trainer import checkpoint, new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

HAS_THE_STATE = releases("transformers", since="4.41")
repro = Reproducer(prepare)


def last_step(rank: Rank, restores: bool, resumes: bool) -> int:
    """At a rate of 0 no evaluation after the first is better."""
    from transformers import EarlyStoppingCallback

    trainer = new_trainer(
        rank,
        max_steps=8,
        learning_rate=0.0,
        save_steps=1,
        metric_for_best_model="loss",
        restore_callback_states_from_checkpoint=restores,
    )
    trainer.eval_dataset = trainer.train_dataset[:2]
    trainer.args.eval_strategy, trainer.args.eval_steps = "steps", 1
    trainer.args.load_best_model_at_end = True
    trainer.add_callback(EarlyStoppingCallback(early_stopping_patience=3))
    return int(trainer.train(checkpoint(rank, 3) if resumes else None).global_step)


@repro.case("early stopping", when=HAS_THE_STATE)
def restored(rank: Rank) -> None:
    steps = [last_step(rank, True, resumes) for resumes in (False, True)]
    require(steps == [4, 4], f"the unbroken and the resumed run stop at {steps}")


@repro.case("a script that asks for no callback's state", healthy=True, when=HAS_THE_STATE)
def healthy(rank: Rank) -> Any:
    return [last_step(rank, False, resumes) for resumes in (False, True)]

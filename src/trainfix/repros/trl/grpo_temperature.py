"""Compare GRPO's log-probabilities with those of the distribution that it samples from."""

from __future__ import annotations

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language, objectives, trl
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases

SCORES_IN_A_METHOD = releases("trl", since="0.15", fixed="0.20")
NEVER_DIVIDES = releases("trl", since="0.15", fixed="0.16")
repro = trl.reproducer("GRPO")


def scores(rank: Rank, temperature: float, configured: float | None = None) -> str:
    trainer = trl.new_trainer(
        rank, trl.GRPO, [{"prompt": "a"}], temperature=configured or temperature
    )
    if configured:
        trainer.generation_config.temperature = temperature
    model, ids = trl.model_of(trl.GRPO), placed(language.tokens())
    got = trainer._get_per_token_logps(trainer.model, ids, torch.ones_like(ids), trl.ANSWER).cpu()
    first = ids.shape[1] - trl.ANSWER
    want = [objectives.scores_from(model, row, first, temperature) for row in ids.tolist()]
    training.require_close({"scores": got}, {"scores": torch.stack(want)}, 1e-5)
    return training.digest({"scores": got})


@repro.case("at 0.5", when=SCORES_IN_A_METHOD)
def cold(rank: Rank) -> None:
    scores(rank, 0.5)


@repro.case("at 1", healthy=True, when=SCORES_IN_A_METHOD)
def healthy(rank: Rank) -> str:
    return scores(rank, 1.0)


@repro.case("the script has set the sampling to 1", healthy=True, when=NEVER_DIVIDES)
def set_by_the_script(rank: Rank) -> str:
    return scores(rank, 1.0, configured=0.5)

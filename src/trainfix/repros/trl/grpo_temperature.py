"""Compare GRPO's log-probabilities with those of the distribution that it samples from."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases
from trainfix.repros.trl._trainers import new_trainer

SCORES_IN_A_METHOD = releases("trl", since="0.15", fixed="0.20")
NEVER_DIVIDES = releases("trl", since="0.15", fixed="0.16")
ANSWER = 3
repro = Reproducer(lambda: importlib.import_module("transformers.trainer"))


def scores(rank: Rank, temperature: float, configured: float | None = None) -> str:
    model, ids = language.llama(), language.tokens()
    model.save_pretrained(rank.scratch / "model")
    trainer = new_trainer(
        rank,
        "GRPO",
        [{"prompt": "a"}],
        language.tokenizer("<p>"),
        {"temperature": configured or temperature},
        model=str(rank.scratch / "model"),
        reward_funcs=lambda completions, **_: [0.0] * len(completions),
    )
    if configured:
        trainer.generation_config.temperature = temperature
    got = trainer._get_per_token_logps(trainer.model, ids, torch.ones_like(ids), ANSWER).detach()
    every = (model(ids).logits[:, :-1].detach() / temperature).log_softmax(-1)
    want = every.gather(2, ids[:, 1:, None])[:, -ANSWER:, 0]
    training.require_close({"scores": got}, {"scores": want}, 1e-5)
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

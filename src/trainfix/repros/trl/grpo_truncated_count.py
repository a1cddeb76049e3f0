"""Compare GRPO's first loss with the mean of its advantages over the tokens that count."""

from __future__ import annotations

from trainfix.repros import training
from trainfix.repros.jobs import trl
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.grpo_scale_rewards import rewarding

HAS_DAPO = releases("trl", since="0.22")
GROUP = 16
repro = trl.reproducer("GRPO")


def first_loss(rank: Rank, masks: bool) -> str:
    trainer = rewarding(
        rank,
        [float(at) for at in range(GROUP)],
        trl.GRPO._replace(batch=GROUP),
        loss_type="dapo",
        mask_truncated_completions=masks,
        max_completion_length=16,
        num_generations=GROUP,
        temperature=100.0,  # any token, so that some completions end and some do not
    )
    trainer.model.train()
    trainer.current_gradient_accumulation_steps = 1  # Trainer's loop would set it
    batch = trainer._generate_and_score_completions([{"prompt": "a b"}] * GROUP)
    lengths = batch["completion_mask"].sum(1)
    require(lengths.any() and bool(lengths.all()) != masks, f"the lengths are {lengths.tolist()}")
    got = {"loss": trainer.compute_loss(trainer.model, batch).detach()}
    want = -(batch["advantages"] * lengths).sum() / lengths.sum()
    training.require_close(got, {"loss": want}, 1e-5)
    return training.digest(got)


@repro.case("masked", when=HAS_DAPO)
def masked(rank: Rank) -> None:
    first_loss(rank, True)


@repro.case("not masked", healthy=True, when=HAS_DAPO)
def healthy(rank: Rank) -> str:
    return first_loss(rank, False)

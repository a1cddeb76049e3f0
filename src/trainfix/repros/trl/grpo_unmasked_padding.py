"""Compare GRPO's gradient with that of each completion alone, in plain PyTorch."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language, objectives, trl
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, releases, require
from trainfix.repros.trl.grpo_scale_rewards import rewarding

SAMPLES_IN_THE_LOSS = releases("trl", since="0.14", fixed="0.15")
REWARDS = torch.tensor([[0.0, 1.0], [7.0, 2.0]])
PADDED = trl.GRPO._replace(rows="uneven", batch=4)
repro = trl.reproducer("GRPO")
trl.add_case(repro, "train", PADDED, temperature=1.0, when=releases("trl", since="0.14"))


def gradients(model: Any) -> dict[str, torch.Tensor]:
    return {name: weight.grad.cpu() for name, weight in model.named_parameters()}


def unpadded(row: list[int]) -> tuple[list[int], list[int]]:
    prompt, answer = row[: -trl.ANSWER], row[-trl.ANSWER :]
    end = answer.index(language.EOS) + 1 if language.EOS in answer else None
    return [token for token in prompt if token != language.PAD], answer[:end]


def step(rank: Rank, prompts: list[str], temperature: float, **options: Any) -> str:
    """The reference is the policy, so it adds to the gradient only if it is scored otherwise."""
    rewards = REWARDS.flatten().tolist()
    trainer = rewarding(rank, rewards, temperature=temperature, beta=1.0, **options)
    seen: list[Any] = []
    embedding = trainer.model.get_input_embeddings()
    embedding.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    trainer.compute_loss(trainer.model, [{"prompt": text} for text in prompts]).backward()
    require(trainer._metrics["kl"][-1] < 1e-6, "the reference is scored otherwise")
    model = trl.model_of(trl.GRPO)
    objectives.grpo(model, [*map(unpadded, seen[-1].tolist())], REWARDS, temperature).backward()
    training.require_close(gradients(trainer.model), gradients(model), 1e-4)
    return training.digest(gradients(trainer.model))


@repro.case("prompts of two lengths, one truncated", when=SAMPLES_IN_THE_LOSS)
def padded(rank: Rank) -> None:
    step(rank, ["a", "b c d e f"], 1.0, max_prompt_length=4)


@repro.case("at a temperature of 0.5", when=SAMPLES_IN_THE_LOSS)
def cold(rank: Rank) -> None:
    step(rank, ["a b", "c d"], 0.5)


@repro.case("a reward function that asks the reference", when=SAMPLES_IN_THE_LOSS)
def asking(rank: Rank) -> None:
    trainer, answers = rewarding(rank, [], temperature=0.5), {}

    def reward(**_: Any) -> Any:
        answers["logits"] = trainer.ref_model(placed(torch.tensor([[2, 3, 4]]))).logits.detach()
        return REWARDS.flatten().tolist()

    trainer.reward_funcs = [reward]
    trainer.compute_loss(trainer.model, [{"prompt": "a"}, {"prompt": "b c"}])
    due = trainer.ref_model(placed(torch.tensor([[2, 3, 4]]))).logits
    require(torch.allclose(answers["logits"], due), "the reward function got other logits")


@repro.case("prompts of one length, at 1", healthy=True, when=SAMPLES_IN_THE_LOSS)
def healthy(rank: Rank) -> str:
    return step(rank, ["a b", "c d"], 1.0)

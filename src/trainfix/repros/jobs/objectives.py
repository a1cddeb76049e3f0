"""Language models' losses on one step, in plain PyTorch, a row at a time and with no padding."""

from __future__ import annotations

from typing import Any, Callable, List, NamedTuple, Sequence

import torch
from torch.distributions import Categorical, kl_divergence
from torch.nn.functional import logsigmoid

from trainfix.repros.jobs import texts
from trainfix.repros.jobs.texts import Tokens

BETA, SIMPO_MARGIN = 0.1, 0.5
MicroBatch = List[Tokens]


class Models(NamedTuple):
    policy: Any
    reference: Any  # the policy before training, or the teacher


Objective = Callable[[Models, Sequence[MicroBatch]], torch.Tensor]


def _log_probabilities(model: Any, row: Tokens, first: int, temperature: float = 1) -> Any:
    """Over the vocabulary, at the place of each token from the `first` on."""
    logits = model(input_ids=torch.tensor([row])).logits[0, first - 1 : -1]
    return (logits / temperature).log_softmax(-1)


def scores_from(model: Any, row: Tokens, first: int, temperature: float = 1) -> Any:
    """The log-probability of each token from the `first` on."""
    return _log_probabilities(model, row, first, temperature)[range(len(row) - first), row[first:]]


def _scores(model: Any, row: Tokens, with_prompt: bool = False) -> Any:
    return scores_from(model, row, 1 if with_prompt else texts.answer_start(row))


def _reward(models: Models, row: Tokens) -> Any:
    return BETA * (
        _scores(models.policy, row).sum() - _scores(models.reference, row).sum().detach()
    )


def _mean(terms: Sequence[torch.Tensor]) -> torch.Tensor:
    return torch.cat([term.reshape(-1) for term in terms]).mean()


def _over_tokens(losses_of_row: Callable[[Models, Tokens], torch.Tensor]) -> Objective:
    """Every scored token of the step weighs the same."""
    return lambda models, step: _mean([losses_of_row(models, row) for rows in step for row in rows])


def _over_micro_batches(loss: Callable[[Models, MicroBatch], torch.Tensor]) -> Objective:
    """A program's own mean: every micro-batch weighs the same."""
    return lambda models, step: _mean([loss(models, rows) for rows in step])


@_over_tokens
def answers(models: Models, row: Tokens) -> Any:
    return -_scores(models.policy, row)


@_over_tokens
def whole_texts(models: Models, row: Tokens) -> Any:
    return -_scores(models.policy, row, with_prompt=True)


def divergence(student_logits: Any, teacher_logits: Any, beta: float) -> Any:
    """The generalized Jensen-Shannon divergence at each place."""
    student, teacher = Categorical(logits=student_logits), Categorical(logits=teacher_logits)
    if beta in (0, 1):
        return kl_divergence(student, teacher) if beta else kl_divergence(teacher, student)
    mixture = Categorical(beta * teacher.probs + (1 - beta) * student.probs)
    return beta * kl_divergence(teacher, mixture) + (1 - beta) * kl_divergence(student, mixture)


@_over_tokens
def jensen_shannon(models: Models, row: Tokens) -> Any:
    student, teacher = (_log_probabilities(model, row, texts.answer_start(row)) for model in models)
    return divergence(student, teacher.detach(), 0.5)


def _preference(
    worth: Callable[[Tokens], torch.Tensor], rows: MicroBatch, margin: float = 0
) -> Any:
    gaps = [worth(chosen) - worth(rejected) for chosen, rejected in texts.pairs(rows)]
    return -logsigmoid(torch.stack(gaps) - margin).mean()


def _chosen_scores(model: Any, rows: MicroBatch, with_prompt: bool = False) -> list[torch.Tensor]:
    return [_scores(model, chosen, with_prompt) for chosen, _ in texts.pairs(rows)]


def _odds_ratio(model: Any, rows: MicroBatch) -> Any:
    return BETA * _preference(lambda row: _scores(model, row).mean().exp().logit(), rows)


@_over_micro_batches
def dpo(models: Models, rows: MicroBatch) -> Any:
    return _preference(lambda row: _reward(models, row), rows)


@_over_micro_batches
def dpo_jensen_shannon(models: Models, rows: MicroBatch) -> Any:
    """With that divergence in the place of the reverse KL divergence."""
    return _preference(lambda row: BETA * logsigmoid(_reward(models, row) / BETA), rows)


@_over_micro_batches
def reward_model(models: Models, rows: MicroBatch) -> Any:
    return _preference(lambda row: models.policy(input_ids=torch.tensor([row])).logits.sum(), rows)


def grpo(
    model: Any, rows: Sequence[tuple[Tokens, Tokens]], rewards: torch.Tensor, temperature: float
) -> torch.Tensor:
    """rows: each a prompt and an answer. rewards: a row of them for each prompt."""
    advantages = (rewards - rewards.mean(1, keepdim=True)) / (rewards.std(1, keepdim=True) + 1e-4)
    scores = [scores_from(model, a + b, len(a), temperature).mean() for a, b in rows]
    return -(advantages.flatten() * torch.stack(scores)).mean()


@_over_micro_batches
def simpo(models: Models, rows: MicroBatch) -> Any:
    return _preference(lambda row: BETA * _scores(models.policy, row).mean(), rows, SIMPO_MARGIN)


@_over_micro_batches
def cpo(models: Models, rows: MicroBatch) -> Any:
    preference = _preference(lambda row: BETA * _scores(models.policy, row).sum(), rows)
    return preference - _mean(_chosen_scores(models.policy, rows))


def orpo(with_prompt: bool = False, by_row: bool = False) -> Objective:
    """Programs differ in which tokens of the chosen rows they score, and in how they average."""

    def loss(models: Models, rows: MicroBatch) -> Any:
        scores = _chosen_scores(models.policy, rows, with_prompt)
        likelihood = _mean([score.mean() for score in scores] if by_row else scores)
        return _odds_ratio(models.policy, rows) - likelihood

    return _over_micro_batches(loss)


def _signed_rewards(models: Models, rows: MicroBatch) -> torch.Tensor:
    """KTO and BCO subtract a baseline from these, which is zero in the first step."""
    return torch.stack([_reward(models, row) * (1 if texts.is_chosen(row) else -1) for row in rows])


@_over_micro_batches
def kto(models: Models, rows: MicroBatch) -> Any:
    return (1 - _signed_rewards(models, rows).sigmoid()).mean()


@_over_micro_batches
def bco(models: Models, rows: MicroBatch) -> Any:
    return -logsigmoid(_signed_rewards(models, rows)).mean()

"""Language models' losses on one step, in plain PyTorch, a row at a time and with no padding."""

from __future__ import annotations

from typing import Any, Callable, List, NamedTuple, Sequence

import torch
from torch.nn.functional import logsigmoid

from tools.downstream.inside import texts
from tools.downstream.inside.texts import Tokens

BETA, SIMPO_MARGIN = 0.1, 0.5
MicroBatch = List[Tokens]


class Models(NamedTuple):
    policy: Any
    reference: Any  # the policy before training, or the teacher


Objective = Callable[[Models, Sequence[MicroBatch]], torch.Tensor]


def _log_probabilities(model: Any, row: Tokens, first: int) -> torch.Tensor:
    """Over the vocabulary, at the place of each token from the `first` on."""
    return model(input_ids=torch.tensor([row])).logits[0, first - 1 : -1].log_softmax(-1)


def _scores(model: Any, row: Tokens, with_prompt: bool = False) -> torch.Tensor:
    first = 1 if with_prompt else texts.answer_start(row)
    return _log_probabilities(model, row, first)[range(len(row) - first), row[first:]]


def _reward(models: Models, row: Tokens) -> torch.Tensor:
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
def answers(models: Models, row: Tokens) -> torch.Tensor:
    return -_scores(models.policy, row)


@_over_tokens
def whole_texts(models: Models, row: Tokens) -> torch.Tensor:
    return -_scores(models.policy, row, with_prompt=True)


@_over_tokens
def jensen_shannon(models: Models, row: Tokens) -> torch.Tensor:
    student, teacher = (_log_probabilities(model, row, texts.answer_start(row)) for model in models)
    sides = torch.stack([student, teacher.detach()])
    return (sides.exp() * (sides - sides.exp().mean(0).log())).sum(-1).mean(0)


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

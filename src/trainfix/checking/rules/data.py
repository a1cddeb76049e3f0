"""Ranks read different rows, and a shuffled epoch differs from the last."""

from __future__ import annotations

import collections
from typing import Sequence

from trainfix.checking.records import Step
from trainfix.checking.rules.job import Job, Round, Rule
from trainfix.core.finding_kinds import FindingKind

FEWEST_ROWS = 8  # fewer could fall into the same order by chance


def judge(job: Job, rule: Rule) -> None:
    for team in job.teams():
        for ranks in team[0].peer_groups():
            rounds = [current for current in team if set(ranks) <= set(current.steps)]
            if len(ranks) > 1 and rounds:
                _judge_ranks(rounds, ranks, rule)
        for rank in team[0].steps:
            _judge_epochs(
                [current.steps[rank] for current in team if rank in current.steps], rank, rule
            )
    if job.world > 1 and not any("ranks" in claim for claim in rule.passed):
        rule.cannot_tell("it is not known which ranks should read different rows")
    if not any("epoch" in claim for claim in rule.passed):
        rule.cannot_tell("no second shuffled epoch of a DataLoader began in these steps")


def _have_the_same_rows(steps: Sequence[Step]) -> bool | None:
    """By their gradients or, as dropout hides that, by both their batches and their labels."""
    totals = [[weight.total for weight in step.weights] for step in steps]
    if not any(value for own in totals for total in own for value in total):
        return None
    labels = [[term.labels for call in step.backwards for term in call.terms] for step in steps]
    read = [(step.batches, own) for step, own in zip(steps, labels)]
    is_read = bool(steps[0].batches) and any(labels[0])
    return all(total == totals[0] for total in totals) or (
        is_read and all(rows == read[0] for rows in read)
    )


def _judge_ranks(rounds: list[Round], ranks: Sequence[int], rule: Rule) -> None:
    same = {_have_the_same_rows([current.steps[rank] for rank in ranks]) for current in rounds} - {
        None
    }
    if same == {True}:
        rule.breaks(
            FindingKind.SAME_ROWS,
            f"All {len(ranks)} ranks train on the same rows.",
            "The DataLoader has no DistributedSampler, or every rank seeds its data alike.",
            *(rounds[0].number, ranks),
        )
    elif same:
        rule.holds("the ranks read different rows")


def _judge_epochs(steps: list[Step], rank: int, rule: Rule) -> None:
    last: dict[int, list[int]] = collections.defaultdict(list)
    for step in steps:
        for dataset, rows in step.epochs:
            pairs, last[dataset] = list(zip(last[dataset], rows)), rows
            if any(before != now for before, now in pairs):
                rule.holds("a shuffled epoch differs from the last")
            elif len({row for row, _ in pairs}) >= FEWEST_ROWS:
                rule.breaks(
                    FindingKind.SAME_ORDER,
                    "A shuffled epoch has the same order as the one before.",
                    "sampler.set_epoch(epoch) is not called, or the seed is set inside the loop.",
                    *(step.number, [rank]),
                )

"""Ranks that hold the same weights still agree."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator

from trainfix.checking.records import spacing
from trainfix.checking.rules.job import Copies, Job, Round, Rule
from trainfix.core.finding_kinds import FindingKind

_HELD = "the ranks hold the same weights"
_ROUNDINGS = 4  # kernels that sum in no fixed order may clip by other last bits on each rank


def judge(job: Job, rule: Rule) -> None:
    if job.world == 1:
        rule.cannot_tell("there is one rank")
        return
    for current in job.rounds:
        skipping = [rank for rank, step in current.steps.items() if step.is_skipped]
        if 0 < len(skipping) < len(current.steps):
            cause = "Each rank looks for an overflow in its own part alone."
            rule.breaks(
                FindingKind.SKIPPED, "Only some ranks skip a step.", cause, current.number, skipping
            )
        for copies in (each for each in current.copies if each.is_shared):
            _judge_shared(current, copies, rule)
    for team in job.teams():
        _judge_unwrapped(team, rule)
    if not rule.passed:
        rule.cannot_tell("no two ranks were seen to hold one weight")


def _gaps(columns: Iterable[list[float]], dtype: str) -> Iterator[float]:
    """For each number that several ranks hold: their distance, or 0 if it is only rounding."""
    for values in (column for column in columns if len(column) > 1):
        gap = max(values) - min(values)
        yield gap if gap > _ROUNDINGS * spacing(max(map(abs, values)), dtype) + 1e-9 else 0.0


def _held_gaps(copies: Iterable[Copies], field: str) -> list[float]:
    columns, dtype = collections.defaultdict(list), "float32"
    for _, share in (pair for copy in copies for pair in copy.shares):
        dtype = share.dtype
        for at, value in zip(share.at, getattr(share, field)):
            columns[at].append(value)
    return list(_gaps(columns.values(), dtype))


def _judge_shared(current: Round, copies: Copies, rule: Rule) -> None:
    weights = list(copies.weights.values())
    if any(weight.is_apart for weight in weights):
        rule.cannot_tell(weights[0].doubt or "some weights are each rank's own")
        return
    gaps = _held_gaps([copies], "after")
    # Between two backward calls, as in SAM, each rank may move its weights for a moment.
    if current.first.is_engine or not gaps:
        used = [weight for weight in weights if weight.used]
        gaps += _gaps(map(list, zip(*(each.used for each in used))), used[0].dtype) if used else []
    if any(gaps):
        rule.breaks(
            FindingKind.APART,
            f"The ranks' copies of a weight differ, by up to {max(gaps):.2g}.",
            "They step on different gradients or rates, or only some of them loaded or changed it.",
            *(current.number, copies.weights, [copies.name]),
        )
    elif gaps:
        rule.holds(_HELD)


def _judge_unwrapped(team: list[Round], rule: Rule) -> None:
    """With no wrapper to say so, weights are replicas if they all start out the same."""
    rounds = [current for current in team if len(current.steps) == current.world]
    if not rounds or not _unwrapped(rounds[0]):
        return
    if any(any(_held_gaps(replicas, "before")) for replicas in _unwrapped(rounds[0]).values()):
        rule.cannot_tell("weights outside DDP, FSDP and DeepSpeed started out different")
        return
    by_round = [_unwrapped(current) for current in rounds]
    for name in by_round[0]:
        after = [max(_held_gaps(by_name.get(name, ()), "after"), default=0) for by_name in by_round]
        before = [any(_held_gaps(by_name.get(name, ()), "before")) for by_name in by_round]
        first = next((at for at, gap in enumerate(after) if gap), None)
        if first is None or not all(before[first + 1 :]):  # or they are averaged now and then
            rule.holds(_HELD)
        elif first + 1 < len(rounds):
            rule.breaks(
                FindingKind.UNWRAPPED,
                f"The ranks start from the same weights and drift apart, by up to {after[-1]:.2g}.",
                "These weights are outside DistributedDataParallel, so nothing averages their "
                "gradients.",
                *(rounds[first].number, rounds[first].steps, [name]),
            )


def _unwrapped(current: Round) -> dict[str, list[Copies]]:
    by_name = collections.defaultdict(list)
    for copies in current.copies:
        if not copies.is_shared and not any(each.is_apart for each in copies.weights.values()):
            by_name[copies.name].append(copies)
    return {name: copies for name, copies in by_name.items() if len(copies) == current.world}

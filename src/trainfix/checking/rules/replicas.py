"""Ranks that hold the same weights still agree."""

from __future__ import annotations

import collections
from typing import Iterable, Iterator

from trainfix.checking.records import spacing
from trainfix.checking.rules.job import Copies, Job, Round, Rule

_HELD = "the ranks hold the same weights"
_ROUNDINGS = 4  # kernels that sum in no fixed order may clip by other last bits on each rank


def judge(job: Job, rule: Rule) -> None:
    if job.world == 1:
        rule.cannot_tell("there is one rank")
        return
    for one in job.rounds:
        skipping = [rank for rank, step in one.steps.items() if step.is_skipped]
        if 0 < len(skipping) < len(one.steps):
            cause = "Each rank looks for an overflow in its own part alone."
            rule.breaks("skipped", "Only some ranks skip a step.", cause, one.number, skipping)
        for copies in (each for each in one.copies if each.is_shared):
            _judge_shared(one, copies, rule)
    for team in job.teams():
        _judge_unwrapped(team, rule)
    if not rule.passed:
        rule.cannot_tell("no two ranks were seen to hold one weight")


def _gaps(columns: Iterable[list[float]], dtype: str) -> Iterator[float]:
    """For each number that several ranks hold: their distance, or 0 if it is only rounding."""
    for values in (one for one in columns if len(one) > 1):
        gap = max(values) - min(values)
        yield gap if gap > _ROUNDINGS * spacing(max(map(abs, values)), dtype) + 1e-9 else 0.0


def _held_gaps(copies: Iterable[Copies], field: str) -> list[float]:
    columns, dtype = collections.defaultdict(list), "float32"
    for _, share in (pair for one in copies for pair in one.shares):
        dtype = share.dtype
        for at, value in zip(share.at, getattr(share, field)):
            columns[at].append(value)
    return list(_gaps(columns.values(), dtype))


def _judge_shared(one: Round, copies: Copies, rule: Rule) -> None:
    weights = list(copies.weights.values())
    if any(weight.is_apart for weight in weights):
        rule.cannot_tell(weights[0].doubt or "some weights are each rank's own")
        return
    gaps = _held_gaps([copies], "after")
    # Between two backward calls, as in SAM, each rank may move its weights for a moment.
    if one.first.is_engine or not gaps:
        used = [weight for weight in weights if weight.used]
        gaps += _gaps(map(list, zip(*(each.used for each in used))), used[0].dtype) if used else []
    if any(gaps):
        rule.breaks(
            "apart",
            f"The ranks' copies of a weight differ, by up to {max(gaps):.2g}.",
            "They step on different gradients or rates, or only some of them loaded or changed it.",
            *(one.number, copies.weights, [copies.name]),
        )
    elif gaps:
        rule.holds(_HELD)


def _judge_unwrapped(team: list[Round], rule: Rule) -> None:
    """With no wrapper to say so, weights are replicas if they all start out the same."""
    rounds = [one for one in team if len(one.steps) == one.world]
    if not rounds or not _unwrapped(rounds[0]):
        return
    if any(any(_held_gaps(one, "before")) for one in _unwrapped(rounds[0]).values()):
        rule.cannot_tell("weights outside DDP, FSDP and DeepSpeed started out different")
        return
    by_round = [_unwrapped(one) for one in rounds]
    for name in by_round[0]:
        after = [max(_held_gaps(one.get(name, ()), "after"), default=0) for one in by_round]
        before = [any(_held_gaps(one.get(name, ()), "before")) for one in by_round]
        first = next((at for at, gap in enumerate(after) if gap), None)
        if first is None or not all(before[first + 1 :]):  # or they are averaged now and then
            rule.holds(_HELD)
        elif first + 1 < len(rounds):
            rule.breaks(
                "unwrapped",
                f"The ranks start from the same weights and drift apart, by up to {after[-1]:.2g}.",
                "These weights are outside DistributedDataParallel, so nothing averages their "
                "gradients.",
                *(rounds[first].number, rounds[first].steps, [name]),
            )


def _unwrapped(one: Round) -> dict[str, list[Copies]]:
    by_name = collections.defaultdict(list)
    for copies in one.copies:
        if not copies.is_shared and not any(each.is_apart for each in copies.weights.values()):
            by_name[copies.name].append(copies)
    return {name: copies for name, copies in by_name.items() if len(copies) == one.world}

"""The master weights move as the plain optimizer would move them, and the working copy follows."""

from __future__ import annotations

from trainfix.checking.records import HALF_TYPES, Share, Step, spacing
from trainfix.checking.rules.job import Job, Round, Rule, is_finite, norm
from trainfix.core.finding_kinds import FindingKind

EXACT, ROUNDED = 0.01, 0.25  # of an update; the second where its state is in half precision
FEWEST_STEPS = 3


def judge(job: Job, rule: Rule) -> None:
    for team in job.teams():
        _judge_state(team, rule)
        for current in team:
            for rank, step in current.steps.items():
                _judge_step(step, rank, rule)
            if current.first.is_engine:
                _judge_working_copies(current, rule)


def _judge_state(team: list[Round], rule: Rule) -> None:
    for current in team:
        ranks = [rank for rank, step in current.steps.items() if step.after_hidden_step]
        if ranks:
            rule.breaks(
                FindingKind.HIDDEN_STEP,
                "The optimizer took a step before any gradient, so Adam's first updates have the "
                "wrong size and weight decay was applied once more.",
                "A library steps it to make its state.",
                *(current.number, ranks),
            )
    is_still = _used(team[0]) == _used(team[-1])
    if len(team) >= FEWEST_STEPS and is_still and all(map(_takes_no_step, team)):
        rule.breaks(
            FindingKind.NO_STEP,
            "The weights get gradients and never move.",
            "The engine's step does not reach the optimizer.",
            *(team[0].number, team[0].steps),
        )
    if len(team) >= FEWEST_STEPS and all(current.first.is_fresh for current in team):
        rule.breaks(
            FindingKind.RESTARTED,
            f"{team[0].first.optimizer} starts every step without its moments or momentum.",
            "The optimizer is made anew inside the loop.",
            *(team[1].number, team[1].steps),
        )


def _takes_no_step(current: Round) -> bool:
    step = current.first
    is_owed = any(any(weight.total) and not weight.doubt for weight in step.weights)
    return step.is_engine and is_owed and not step.shares and not step.has_own_masters


def _used(current: Round) -> list[list[float]]:
    return [weight.used for weight in current.first.weights]


def _judge_step(step: Step, rank: int, rule: Rule) -> None:
    if step.unknown or not step.shares:
        rule.cannot_tell(step.unknown or "the optimizer's weights could not be matched")
    changes = [
        value
        for share in step.shares
        if is_finite(share.intended)
        for value in share.intended or ()
    ]
    typical = norm(changes) / max(len(changes), 1) ** 0.5
    for share in step.shares:
        where = (step.number, [rank], [share.name])
        if is_finite(share.before) and not is_finite(share.after):
            cause = "The loss or a gradient overflowed, or float16 has no master copy."
            rule.breaks(FindingKind.NOT_FINITE, "Weights turn into inf or NaN.", cause, *where)
        elif share.intended is None or not share.at:
            continue
        elif not is_finite(share.intended) or share.dtype == "float16":
            rule.cannot_tell("the formula does not cover `maximize`, float16 state or an overflow")
        elif _excess(share) <= _allowed(share, typical):
            rule.holds(f"the weights move as plain {step.optimizer} would move them")
        else:
            error = (
                f"{_excess(share) / norm(share.intended):.1%} off" if any(share.intended) else ""
            )
            rule.breaks(
                FindingKind.FORMULA,
                f"The update is {error or 'not zero'}, against {step.optimizer}'s formula.",
                "The optimizer's kernel, or something that hooks into it, is at fault.",
                *where,
            )


def _excess(share: Share) -> float:
    """What rounding the weight does not explain."""
    return norm(
        max(
            abs(after - before - change) - 2 * spacing(max(abs(before), abs(after)), share.dtype), 0
        )
        for before, after, change in zip(share.before, share.after, share.intended or ())
    )


def _allowed(share: Share, typical: float) -> float:
    tolerance = ROUNDED if share.dtype in HALF_TYPES else EXACT
    return tolerance * (norm(share.intended or ()) + typical / 10)


def _judge_working_copies(current: Round, rule: Rule) -> None:
    for copies in current.copies:
        for _, share in copies.shares:
            for rank, weight in copies.weights.items():
                if not weight.used or weight.is_apart or not share.at:
                    continue
                pairs = [(weight.used[at], master) for at, master in zip(share.at, share.before)]
                if not any(abs(a - b) > spacing(b, weight.dtype) for a, b in pairs):
                    continue
                error = norm(a - b for a, b in pairs) / (norm(share.before) or norm(weight.used))
                rule.breaks(
                    FindingKind.WORKING_COPY,
                    f"The model computes with weights that are {error:.2%} off the master "
                    "weights, which the optimizer steps.",
                    "One of the two was loaded or changed without the other.",
                    *(current.number, [rank], [copies.name]),
                )

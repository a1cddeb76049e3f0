"""A scheduler that is stepped drives the optimizer that is stepped, each group at its own rate."""

from __future__ import annotations

import collections

from trainfix.checking.records import Schedule, Share, Step
from trainfix.checking.rules.job import Job, Round, Rule
from trainfix.core.finding_kinds import FindingKind

FEWEST_STEPS = 3


def judge(job: Job, rule: Rule) -> None:
    for process in job.processes:
        steps = [step for step in process.steps if not step.is_idle]
        _judge_schedulers(steps, process.rank, rule)
    for team in job.teams():
        _judge_groups(team, rule)
        _judge_course(team, rule)
    if not rule.passed:
        rule.cannot_tell("no scheduler was stepped in these steps")


def _judge_schedulers(steps: list[Step], rank: int, rule: Rule) -> None:
    seen: dict[str, list[Schedule]] = collections.defaultdict(list)
    for schedule in (schedule for step in steps for schedule in step.schedules):
        seen[schedule.name].append(schedule)
    stepped = {name: own for name, own in seen.items() if own[0].count != own[-1].count}
    driving = [own for own in stepped.values() if any(schedule.drives for schedule in own)]
    for name, own in stepped.items():
        kind = name.partition(" ")[0]
        if any(schedule.drives and schedule.is_misaligned for schedule in own):
            what = f"{kind} gives some parameter groups the rates of others."
            rule.breaks(
                FindingKind.MISALIGNED, what, "A group was removed after it was made.", 1, [rank]
            )
        elif own in driving:
            rule.holds("the scheduler drives the optimizer")
        elif not driving and all(schedule.shares_weights for schedule in own):
            rule.breaks(
                FindingKind.ASTRAY,
                f"{kind} is stepped, and the rate of the optimizer that is stepped never follows.",
                "The scheduler was made for another optimizer of the same weights.",
                *(1, [rank]),
            )


def _shares(current: Round) -> list[Share]:
    shares = (share for step in current.steps.values() for share in step.shares)
    return [share for share in shares if share.rate is not None]


def _judge_groups(team: list[Round], rule: Rule) -> None:
    shares = [share for share in _shares(team[0]) if share.first_settings]
    meant = {tuple(share.first_settings or ()) for share in shares}
    meant_rates = {rate for rate, _ in meant} - {0}
    rates = [{share.rate for share in _shares(current)} for current in team]
    if len(meant_rates) > 1 and all(len(rate) == 1 for rate in rates) and set().union(*rates) - {0}:
        rule.breaks(
            FindingKind.ONE_RATE,
            f"Groups that were given the rates {sorted(meant_rates)} all train at the same one.",
            "The schedule sets one rate for every group.",
            *(team[0].number, team[0].steps),
        )
    for share in shares if team[0].first.is_engine else ():
        settings = (share.base_rate or share.rate, share.decay or 0.0)
        own = tuple(share.first_settings or ())
        if settings != own and settings in meant and settings[1] != own[1]:
            rule.breaks(
                FindingKind.OTHER_GROUP,
                f"Weights train at another group's rate and decay, {settings}, and not at {own}.",
                "The library has numbered the groups anew.",
                *(team[0].number, team[0].steps, [share.name]),
            )


def _judge_course(team: list[Round], rule: Rule) -> None:
    rates = [max((share.rate or 0 for share in _shares(current)), default=-1) for current in team]
    if len(rates) > FEWEST_STEPS and not any(rates) and not team[0].first.unknown:
        rule.breaks(
            FindingKind.ZERO,
            "The learning rate is 0 in every step, so nothing trains.",
            "A warm-up that starts from 0 is never stepped, or only once an epoch.",
            *(team[0].number, team[0].steps),
        )
    later = rates[1:4]
    is_warming = len(later) == FEWEST_STEPS and later == sorted(later) and later[0] < later[-1]
    if is_warming and rates[0] > 2 * later[0] and (rates[0] >= later[-1] or not later[0]):
        rule.breaks(
            FindingKind.FIRST_STEP,
            f"The first step is taken at a rate of {rates[0]:.3g}, and only then does the warm-up "
            f"begin, at {later[0]:.3g}.",
            "The schedule sets no rate until after the first step.",
            *(team[0].number, team[0].steps),
        )

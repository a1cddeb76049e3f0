"""A scheduler that is stepped drives the optimizer that is stepped, each group at its own rate."""

from __future__ import annotations

import collections

from trainfix.checking.records import Schedule, Share, Step
from trainfix.checking.rules.job import Job, Round, Rule

FEWEST_STEPS = 3


def judge(job: Job, rule: Rule) -> None:
    for process in job.processes:
        steps = [one for one in process.steps if not one.is_idle]
        _judge_schedulers(steps, process.rank, rule)
    for team in job.teams():
        _judge_groups(team, rule)
        _judge_course(team, rule)
    if not rule.passed:
        rule.cannot_tell("no scheduler was stepped in these steps")


def _judge_schedulers(steps: list[Step], rank: int, rule: Rule) -> None:
    seen: dict[str, list[Schedule]] = collections.defaultdict(list)
    for one in (one for step in steps for one in step.schedules):
        seen[one.name].append(one)
    stepped = {name: own for name, own in seen.items() if own[0].count != own[-1].count}
    driving = [own for own in stepped.values() if any(one.drives for one in own)]
    for name, own in stepped.items():
        kind = name.partition(" ")[0]
        if any(one.drives and one.is_misaligned for one in own):
            what = f"{kind} gives some parameter groups the rates of others."
            rule.breaks("misaligned", what, "A group was removed after it was made.", 1, [rank])
        elif own in driving:
            rule.holds("the scheduler drives the optimizer")
        elif not driving and all(one.shares_weights for one in own):
            rule.breaks(
                "astray",
                f"{kind} is stepped, and the rate of the optimizer that is stepped never follows.",
                "The scheduler was made for another optimizer of the same weights.",
                *(1, [rank]),
            )


def _shares(one: Round) -> list[Share]:
    shares = (share for step in one.steps.values() for share in step.shares)
    return [share for share in shares if share.rate is not None]


def _judge_groups(team: list[Round], rule: Rule) -> None:
    shares = [share for share in _shares(team[0]) if share.first_settings]
    meant = {tuple(one.first_settings or ()) for one in shares}
    meant_rates = {rate for rate, _ in meant} - {0}
    rates = [{share.rate for share in _shares(one)} for one in team]
    if len(meant_rates) > 1 and all(len(one) == 1 for one in rates) and set().union(*rates) - {0}:
        rule.breaks(
            "one-rate",
            f"Groups that were given the rates {sorted(meant_rates)} all train at the same one.",
            "The schedule sets one rate for every group.",
            *(team[0].number, team[0].steps),
        )
    for share in shares if team[0].first.is_engine else ():
        settings = (share.base_rate or share.rate, share.decay or 0.0)
        own = tuple(share.first_settings or ())
        if settings != own and settings in meant and settings[1] != own[1]:
            rule.breaks(
                "other-group",
                f"Weights train at another group's rate and decay, {settings}, and not at {own}.",
                "The library has numbered the groups anew.",
                *(team[0].number, team[0].steps, [share.name]),
            )


def _judge_course(team: list[Round], rule: Rule) -> None:
    rates = [max((share.rate or 0 for share in _shares(one)), default=-1) for one in team]
    if len(rates) > FEWEST_STEPS and not any(rates) and not team[0].first.unknown:
        rule.breaks(
            "zero",
            "The learning rate is 0 in every step, so nothing trains.",
            "A warm-up that starts from 0 is never stepped, or only once an epoch.",
            *(team[0].number, team[0].steps),
        )
    later = rates[1:4]
    is_warming = len(later) == FEWEST_STEPS and later == sorted(later) and later[0] < later[-1]
    if is_warming and rates[0] > 2 * later[0] and (rates[0] >= later[-1] or not later[0]):
        rule.breaks(
            "first-step",
            f"The first step is taken at a rate of {rates[0]:.3g}, and only then does the warm-up "
            f"begin, at {later[0]:.3g}.",
            "The schedule sets no rate until after the first step.",
            *(team[0].number, team[0].steps),
        )

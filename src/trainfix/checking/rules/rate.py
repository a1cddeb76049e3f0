"""A scheduler that is stepped drives the optimizer that is stepped, each group at its own rate."""

from __future__ import annotations

import collections

from trainfix.checking.kinds import Mistake
from trainfix.checking.records import RankStep, SchedulerState, Shard
from trainfix.checking.rules import schedules
from trainfix.checking.rules.rule import Rule, judges
from trainfix.checking.rules.trace import GlobalStep, JobTrace
from trainfix.core.finding_kinds import FindingKind

FEWEST_STEPS = 3


@judges("rate", place=6)
def judge(trace: JobTrace, rule: Rule) -> None:
    for history in trace.histories():
        _judge_groups(history, rule)
        _judge_course(history, rule)
        _judge_end(history, len(trace.histories()) == 1, rule)
    for process in trace.processes:
        steps = [step for step in process.steps if not step.is_idle]
        _judge_schedulers(steps, process.rank, rule)
        schedules.judge(process, rule)
    if not rule.passed:
        rule.cannot_tell("no scheduler was stepped in these steps")


def _judge_schedulers(steps: list[RankStep], rank: int, rule: Rule) -> None:
    seen: dict[str, list[SchedulerState]] = collections.defaultdict(list)
    for schedule in (schedule for step in steps for schedule in step.schedules):
        seen[schedule.name].append(schedule)
    stepped = {name: states for name, states in seen.items() if states[0].count != states[-1].count}
    driving = [states for states in stepped.values() if any(state.drives for state in states)]
    for name, states in stepped.items():
        kind = name.partition(" ")[0]
        if any(state.drives and state.is_misaligned for state in states):
            what = f"{kind} gives some parameter groups the rates of others."
            rule.breaks(
                FindingKind.MISALIGNED, what, "A group was removed after it was made.", 1, [rank]
            )
        elif states in driving:
            rule.holds("the scheduler drives the optimizer")
        elif not driving and all(state.shares_weights for state in states):
            rule.breaks(
                FindingKind.ASTRAY,
                f"{kind} is stepped, and the rate of the optimizer that is stepped never follows.",
                "The scheduler was made for another optimizer of the same weights.",
                *(1, [rank]),
            )


def _shards(global_step: GlobalStep) -> list[Shard]:
    shards = (shard for step in global_step.by_rank.values() for shard in step.shards)
    return [shard for shard in shards if shard.rate is not None]


def _judge_groups(history: list[GlobalStep], rule: Rule) -> None:
    shards = [shard for shard in _shards(history[0]) if shard.initial_settings]
    meant = {tuple(shard.initial_settings or ()) for shard in shards}
    meant_rates = {rate for rate, _ in meant} - {0}
    rates = [{shard.rate for shard in _shards(global_step)} for global_step in history]
    if len(meant_rates) > 1 and all(len(rate) == 1 for rate in rates) and set().union(*rates) - {0}:
        rule.breaks(
            FindingKind.ONE_RATE,
            f"Groups that were given the rates {sorted(meant_rates)} all train at the same one.",
            "The schedule sets one rate for every group.",
            *(history[0].number, history[0].by_rank),
        )
    for shard in shards if history[0].any_rank.is_engine else ():
        settings = (shard.base_rate or shard.rate, shard.decay or 0.0)
        initial = tuple(shard.initial_settings or ())
        if settings != initial and settings in meant and settings[1] != initial[1]:
            rule.breaks(
                FindingKind.OTHER_GROUP,
                f"Weights train at another group's rate and decay, {settings}, "
                f"and not at {initial}.",
                "The library has numbered the groups anew.",
                *(history[0].number, history[0].by_rank, [shard.name]),
            )


def _rates(history: list[GlobalStep]) -> list[float]:
    return [
        max((shard.rate or 0 for shard in _shards(global_step)), default=-1)
        for global_step in history
    ]


def _judge_end(history: list[GlobalStep], is_alone: bool, rule: Rule) -> None:
    rates = _rates(history)
    last = max((at for at, rate in enumerate(rates) if rate), default=len(rates))
    if len(rates) - last > FEWEST_STEPS and rates[last] > 0:
        rule.breaks(
            Mistake.SCHEDULE_OVER,
            f"The learning rate is 0 from step {history[last + 1].number} on, and the job goes on.",
            "The schedule's length is given in epochs, or it is stepped too often.",
            *(history[last + 1].number, history[last + 1].by_rank),
            is_sure=is_alone,  # another optimizer may have taken over
        )


def _judge_course(history: list[GlobalStep], rule: Rule) -> None:
    rates = _rates(history)
    if len(rates) > FEWEST_STEPS and not any(rates) and not history[0].any_rank.unknown:
        rule.breaks(
            FindingKind.ZERO,
            "The learning rate is 0 in every step, so nothing trains.",
            "A warm-up that starts from 0 is never stepped, or only once an epoch.",
            *(history[0].number, history[0].by_rank),
        )
    later = rates[1:4]
    is_warming = len(later) == FEWEST_STEPS and later == sorted(later) and later[0] < later[-1]
    if is_warming and rates[0] > 2 * later[0] and (rates[0] >= later[-1] or not later[0]):
        rule.breaks(
            FindingKind.FIRST_STEP,
            f"The first step is taken at a rate of {rates[0]:.3g}, and only then does the warm-up "
            f"begin, at {later[0]:.3g}.",
            "The schedule sets no rate until after the first step.",
            *(history[0].number, history[0].by_rank),
        )

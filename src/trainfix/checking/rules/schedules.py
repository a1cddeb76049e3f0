"""The rate rule's part on a schedule's course: its end, its pace and its length."""

from __future__ import annotations

import collections

from trainfix.checking.events import Plan, Process
from trainfix.checking.kinds import Mistake
from trainfix.checking.records import SchedulerState
from trainfix.checking.rules.arithmetic import is_near
from trainfix.checking.rules.batches import epochs_of, is_whole
from trainfix.checking.rules.rule import Rule

FEWEST_STEPS, FEWEST_EPOCHS = 3, 2
NEAR_THE_PLAN = 0.1


def judge(process: Process, rule: Rule) -> None:
    courses: dict[str, dict[int, SchedulerState]] = collections.defaultdict(dict)
    for step in (step for step in process.steps if not (step.is_idle or step.is_skipped)):
        for schedule in (schedule for schedule in step.schedules if schedule.drives):
            courses[schedule.name][step.number] = schedule
    paces = {}
    for name, course in courses.items():
        counts = [state.count for state in course.values()]
        paces[name] = {later - earlier for earlier, later in zip(counts, counts[1:])}
    for name, course in courses.items():
        kind = name.partition(" ")[0]
        if all(pace == {0} for pace in paces.values()):
            _judge_unstepped(kind, process, rule)
        elif len(course) >= FEWEST_STEPS and len(paces[name]) == 1 and max(paces[name]) > 0:
            _judge_pace(kind, course, max(paces[name]), process, rule)


def _judge_unstepped(kind: str, process: Process, rule: Rule) -> None:
    for epochs in epochs_of(process):
        ended = sum(is_whole(epoch) for epoch in epochs[:-1])
        if ended >= FEWEST_EPOCHS and kind != "ReduceLROnPlateau":
            rule.breaks(
                Mistake.SCHEDULE_UNSTEPPED,
                f"{kind} was not stepped once in {ended} epochs.",
                "scheduler.step() is missing.",
                *(1, [process.rank]),
                is_sure=False,  # a loop may step it every tenth epoch
            )


def _judge_pace(
    kind: str, course: dict[int, SchedulerState], pace: int, process: Process, rule: Rule
) -> None:
    last = course[max(course)]
    if pace not in (1, process.world_size):  # accelerate steps it once for each rank
        rule.breaks(
            Mistake.SCHEDULE_PACE,
            f"{kind} is stepped {pace} times for each step of the optimizer.",
            "It is stepped after each micro-batch, or in two places. That is right only if its "
            "length is counted in the same way.",
            *(min(course), [process.rank]),
            is_sure=False,
        )
    if not last.length:
        return
    steps = last.length / pace
    plans = {plan.steps for _, plan in process.numbered(Plan) if plan.steps}
    past = [number for number, state in course.items() if state.count >= last.length]
    if len(past) >= FEWEST_STEPS:
        rule.breaks(
            Mistake.SCHEDULE_OVER,
            f"{kind} is over after {steps:.0f} steps, and the job goes on.",
            "Its length is given in epochs, and it is stepped after each batch.",
            *(past[0], [process.rank]),
            is_sure=False,  # a cosine rises again, and some use that
        )
    elif len(plans) == 1 and is_near(steps, max(plans), NEAR_THE_PLAN):
        rule.holds("the schedule is as long as the Trainer's plan")
    elif len(plans) == 1:
        rule.breaks(
            Mistake.SCHEDULE_LENGTH,
            f"{kind} lasts {steps:.0f} steps, and the Trainer plans {max(plans)}.",
            "Its length leaves out the epochs, the accumulation steps or the number of ranks.",
            *(min(course), [process.rank]),
            size=abs(steps / max(plans) - 1),
            is_sure=False,
        )

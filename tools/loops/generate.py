"""Draw a loop: a few textbook steps, with one to three unusual operations among them."""

from __future__ import annotations

import random

from tools.loops import jobs
from tools.loops.jobs import CHOICES, Release
from tools.loops.loop import Loop
from tools.loops.registry import KINDS, Action, Operation, Place
from tools.loops.schedule import schedule
from trainfix.repros.jobs.deepspeed.stepping import style_of
from trainfix.repros.jobs.job import Job


def generate(seed: str, framework: str, release: Release) -> Loop:
    dice = random.Random(seed)
    while True:
        loop = _draw(dice, framework, release)
        if not any(_may_be_routine(loop.job, action) for action in schedule(loop)):
            return loop


def _may_be_routine(job: Job, action: Action) -> bool:
    """Whether it has a zero_grad() that ZeRO ignores, and so has a second meaning.

    A loop that makes it routinely means to keep its gradients. See docs/zero-gradients.md.
    """
    name, arguments = action.operation.name, action.operation.arguments
    is_last, style = action.done + 1 == job.accumulation, style_of(job)
    if not job.stage or (job.stage == 3 and arguments.get("by") == "optimizer"):
        return False
    if arguments.get("loss") == "nan" and not job.is_fp16:
        return False
    if name == "discard-and-go-on" and is_last:
        return True
    if style == "repeated" or (job.stage == 1 and not job.precision.endswith("fp32-sum")):
        return False  # each pass is due a step, or the sum is still in `.grad`
    if name == "discard":
        return style != "engine" and not is_last
    return name == "discard-and-go-on" or (name == "zero-grad" and action.done > 0)


def _draw(dice: random.Random, framework: str, release: Release) -> Loop:
    job = _job(dice, framework, release)
    steps = dice.choice((2, 2, 3, 3, 4))
    textbook = Loop(job, (Operation("step"),) * steps)
    operations = [action.operation for action in schedule(textbook)]
    for _ in range(dice.choice((1, 1, 2, 2, 3))):
        unusual = _operation(dice, job, release)
        position = _insert(dice, operations, unusual)
        companion = _companion(unusual)
        if companion and companion.fits(job, release) and dice.random() < 0.5:
            operations.insert(_before(dice, operations[:position], companion), companion)
    return _abridged(Loop(job, tuple(operations)))


def _job(dice: random.Random, framework: str, release: Release) -> Job:
    """Field by field, so that a value which rules out others is no rarer for that."""
    job = jobs.SIMPLEST._replace(framework=framework)  # type: ignore[arg-type]
    if framework == jobs.TRAINER:
        choices = {**CHOICES, **jobs.FOR_TRAINER}
    else:
        choices = {
            field: CHOICES[field] for field in CHOICES if field not in jobs.OF_THE_USERS_LOSS
        }
    for field, often in choices.items():
        changed = job._replace(**{field: dice.choices(list(often), list(often.values()))[0]})
        if field != "framework" and jobs.fits(changed, release):
            job = changed
    return job


def _operation(dice: random.Random, job: Job, release: Release) -> Operation:
    kinds = list(KINDS.values())
    while True:
        kind = dice.choices(kinds, [kind.often for kind in kinds])[0]
        arguments = {name: dice.choice(values) for name, values in kind.choices.items()}
        drawn = Operation.of(kind.name, arguments)
        if drawn.fits(job, release):
            return drawn


def _insert(dice: random.Random, operations: list[Operation], unusual: Operation) -> int:
    def positions(*places: Place) -> list[int]:
        return [at for at, operation in enumerate(operations) if operation.kind.place in places]

    possible = {
        Place.BATCH: positions(Place.BATCH),
        Place.BEFORE_BATCH: positions(Place.BATCH),
        Place.BEFORE_STEP: positions(Place.STEP),
        Place.BETWEEN_STEPS: [at + 1 for at in positions(Place.STEP)[:-1]],
        Place.ANYWHERE: positions(Place.BATCH, Place.STEP),
    }
    at = dice.choice(possible[unusual.kind.place])
    replaces = unusual.kind.place is Place.BATCH
    operations[at : at + replaces] = [unusual]
    return at


def _companion(of: Operation) -> Operation | None:
    """It shares the arguments that both have, such as the layer."""
    if not of.kind.companion:
        return None
    named = Operation.parse(of.kind.companion)
    arguments = {name: of.arguments.get(name, own) for name, own in named.arguments.items()}
    return Operation.of(named.name, arguments)


def _before(dice: random.Random, earlier: list[Operation], companion: Operation) -> int:
    """Anywhere earlier; but what prepares micro-batches goes to the start of the same step."""
    if companion.kind.place is not Place.BEFORE_BATCH:
        return dice.randint(0, len(earlier))
    steps = [at for at, operation in enumerate(earlier) if operation.kind.place is Place.STEP]
    return max(steps, default=-1) + 1


def _abridged(loop: Loop) -> Loop:
    """Without the plain micro-batches that the schedule would add anyway."""
    whole = schedule(loop)
    for at in reversed(range(len(loop.operations))):
        shorter = Loop(loop.job, loop.operations[:at] + loop.operations[at + 1 :])
        if loop.operations[at].name == "batch" and schedule(shorter) == whole:
            loop = shorter
    return loop

"""Draw a loop: a few textbook steps, with one to three unusual operations among them."""

from __future__ import annotations

import random

from tools.loops import jobs
from tools.loops.jobs import CHOICES, Release
from tools.loops.loop import Loop
from tools.loops.registry import KINDS, Operation, Place
from tools.loops.schedule import schedule
from trainfix.repros.jobs.deepspeed.stepping import style_of
from trainfix.repros.jobs.job import Job


def generate(seed: str, framework: str, release: Release) -> Loop:
    dice = random.Random(seed)
    while True:
        loop = _draw(dice, framework, release)
        if not (_may_clear_by_habit(loop) or _may_clear_before_every_step(loop)):
            return loop


def _may_clear_by_habit(loop: Loop) -> bool:
    """Whether a zero_grad() between two micro-batches has a second meaning.

    ZeRO-2 and ZeRO-3 ignore it, so a loop that calls it routinely means to go on accumulating.
    That shows in a call with nothing to clear, or in one after an engine's first micro-batch.
    """
    job, routine, first = loop.job, False, 0
    for operation, batch, done in schedule(loop):
        discards = operation.name.startswith("discard")
        if operation.name == "zero-grad" and not done:
            routine = True
        elif operation.name == "apply" or operation.arguments.get("into") == "new":
            first = batch
        elif operation.name == "zero-grad" or discards:
            passes, marked = batch - first + discards, style_of(job) not in ("engine", "repeated")
            between = not discards or (marked and done + 1 < job.accumulation)
            if job.stage >= 2 and between and (routine or passes <= 1):
                return True
    return False


def _may_clear_before_every_step(loop: Loop) -> bool:
    """Whether a zero_grad() just before `engine.step()` has a second meaning.

    ZeRO ignores it, so a loop that makes it in every step trains well. Only a step without it
    rules that out, or a NaN that no loss scale is waiting for.
    """
    steps, has_cleared = 0, False  # steps: those that went without it
    for operation, _, _ in schedule(loop):
        if operation.name == "apply" or operation.arguments.get("into") == "new":
            steps = 0
        elif operation.name == "step":
            steps, has_cleared = steps + (not has_cleared), False
        elif operation.kind.place is Place.BATCH:
            has_cleared = operation.name == "discard-and-go-on"
            may_be_kept = operation.arguments.get("loss") == "finite" or loop.job.is_fp16
            if has_cleared and may_be_kept and loop.job.stage and not steps:
                return True
    return False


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

"""Make any list of operations a whole loop, by adding the micro-batches and steps that it omits."""

from __future__ import annotations

from tools.loops.jobs import DEEPSPEED
from tools.loops.loop import Loop
from tools.loops.registry import Action, Operation, Place

BATCH, STEP = Operation("batch"), Operation("step")


def schedule(loop: Loop) -> list[Action]:
    actions: list[Action] = []
    size, batches, done = loop.job.accumulation, 0, 0
    between_backward_and_step = {Place.BEFORE_STEP, Place.STEP}
    if loop.job.framework == DEEPSPEED:  # the others step within the last backward
        between_backward_and_step.add(Place.ANYWHERE)

    def add(operation: Operation) -> None:
        nonlocal batches, done
        place = operation.kind.place
        if done == size and place not in between_backward_and_step:
            add(STEP)
        if done and place is Place.BETWEEN_STEPS:
            add(STEP)
        while done < size and place in (Place.BEFORE_STEP, Place.STEP):
            add(BATCH)
        actions.append(Action(operation, batches, done))
        if place is Place.BATCH:
            batches, done = batches + 1, done + 1
        elif place is Place.STEP:
            done = 0

    for added in loop.operations:
        add(added)
    if done or not batches:
        add(STEP)
    return actions

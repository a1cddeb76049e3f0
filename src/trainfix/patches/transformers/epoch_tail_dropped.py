from __future__ import annotations

import math
from functools import partial

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.core.footing import STEPS
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches.transformers import _schedule_length
from trainfix.patches.transformers._step import filling, owner, planning
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-epoch-tail-dropped",
    summary="With accumulation, Trainer ends before it has seen the rows of every epoch",
    symptoms=[SILENT],
    cause="The steps of an epoch are rounded down, so the plan leaves out each short last window.",
    fix="Rounds them up, as 4.52 does. Where Trainer would not step at the epoch's end, it makes "
    "Trainer count the window as full. No method or callback sees a batch more.",
    affects=releases("transformers", since="4.31", fixed="4.52", untested_since="0"),
    footing=STEPS,
    unpatched="the run ended early, or an epoch's last batches got no step of their own.",
    needs=["transformers-accumulation-undivided", "transformers-window-sized-by-rows"],
    limits="A run whose own schedule is made for the shorter plan keeps that plan, with a warning. "
    "Before 4.47 it leaves alone an epoch that is shorter than one step.",
    fingerprint=Fingerprint(
        *(f"transformers.trainer:Trainer.{one}" for one in planning.PLANNERS),
        digests=["5f679816640a", "6185b023875f", "64d42286ccb9", "b3d5d47cc921", "e32e32b6024e"],
    ),
)


def round_up(run: Run, steps: int, batches: int) -> int:
    args, needed = run.trainer.args, steps + 1
    if args.max_steps > 0:  # the run is as long either way
        is_on = patch.is_on() or (not run.steps_at_the_epochs_end and patch.corrects())
    elif _has_a_shorter_schedule(run, steps):
        return steps
    else:
        is_on = patch.corrects(by=1 / needed, of=filling.OF_THE_STEPS)
    if not is_on:
        return steps
    run.overrides.enter_context(filling.at_the_end_of(filling.EVERY_EPOCH, patch, run))
    return needed


def _has_a_shorter_schedule(run: Run, steps: int) -> bool:
    """The further steps would be taken at a rate of 0, at one that rises again, or not at all."""
    planned, needed = (math.ceil(run.trainer.args.num_train_epochs * n) for n in (steps, steps + 1))
    ends = _schedule_length.ends_of(run.trainer)
    if not patch.is_on() or needed in ends or not any(planned <= end < needed for end in ends):
        return False
    run.warn_once(
        f"{patch.id} leaves this run its {planned} steps, for which your schedule is made. To "
        f"train on every row of every epoch, make it for {needed}."
    )
    return True


owner.join(patch, around_run=partial(planning.revised_by, round_up))
checkpoints.keep(patch)

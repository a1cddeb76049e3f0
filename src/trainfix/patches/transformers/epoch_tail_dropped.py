from __future__ import annotations

import math
import sys
from functools import partial
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers._step import filling, owner
from trainfix.patches.transformers._step.run import current_run

PLANNERS = (TRAINERS_LOOP, "set_initial_training_values")  # the second from 4.49

patch = Patch(
    "transformers-epoch-tail-dropped",
    summary="With accumulation, Trainer ends before it has seen the rows of every epoch",
    symptoms=[SILENT],
    cause="The steps of an epoch are rounded down, so the plan leaves out each short last window.",
    fix="Rounds them up, as 4.52 does. Where Trainer would not step at the epoch's end, it makes "
    "Trainer count the window as full. No method or callback sees a batch more.",
    affects=releases("transformers", since="4.31", fixed="4.52", untested_since="0"),
    default=False,
    unpatched="the run ended early, or an epoch's last batches got no step of their own.",
    needs=["transformers-accumulation-undivided", "transformers-window-sized-by-rows"],
    limits="It changes the number of steps, and so the schedule and the place where a checkpoint "
    "resumes: keep it on, or off, for a whole run. Before 4.47 it leaves alone an epoch "
    "that is shorter than one step.",
    fingerprint=Fingerprint(
        *(f"transformers.trainer:Trainer.{one}" for one in PLANNERS),
        digests=["5f679816640a", "6185b023875f", "64d42286ccb9", "b3d5d47cc921", "e32e32b6024e"],
    ),
)


def max_or_rounded_up(*numbers: Any, **options: Any) -> Any:
    """Before 4.49 the plan is made inside the loop, and passes through no other call."""
    run, caller = current_run(), sys._getframe(1)
    planned = max(*numbers, **options)
    if run is None or caller.f_code.co_name not in PLANNERS or numbers[1:] != (1,):
        return planned
    trainer, batches = run.trainer, caller.f_locals.get("len_dataloader")
    if not batches:
        return planned
    needed = math.ceil(batches / trainer.args.gradient_accumulation_steps)
    if needed != planned and trainer.args.max_steps <= 0:
        patch.trigger()
    return needed


patch.add("transformers.trainer:max", max_or_rounded_up)
owner.join(patch, around_run=partial(filling.at_the_end_of, filling.EVERY_EPOCH, patch))

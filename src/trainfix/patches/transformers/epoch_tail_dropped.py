from __future__ import annotations

import math
from functools import partial
from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.core.footing import STEPS
from trainfix.patches._footing import trainer as checkpoints
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._schedule_length import early_end
from trainfix.patches.transformers._step import filling, origin, owner, planning, windows
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-epoch-tail-dropped",
    summary="With accumulation, Trainer ends before it has seen the rows of every epoch",
    symptoms=[SILENT],
    cause="The steps of an epoch are rounded down, so the plan leaves out each short last window.",
    fix="Rounds them up, as 4.52 does. Where Trainer would not step at the epoch's end, it makes "
    "Trainer count the window as full. No method or callback sees a batch more.",
    affects=releases("transformers", since="4.31", fixed="4.52", untested_since="0"),
    meets=common("Trainer with accumulation", Trait.ACCUMULATION),
    default_since="0.6.0",
    footing=STEPS,
    unpatched="the run ended early, or an epoch's last batches got no step of their own.",
    needs=["transformers-accumulation-undivided", "transformers-window-sized-by-rows"],
    limits="A run whose own schedule is made for the shorter plan stays short, with a warning. "
    "To see that, it calls a `LambdaLR`'s function for the steps in question. "
    "Before 4.47 it leaves alone an epoch that is shorter than one step.",
    fingerprint=Fingerprint(
        *(f"transformers.trainer:Trainer.{planner}" for planner in planning.PLANNERS),
        digests=["5f679816640a", "6185b023875f", "64d42286ccb9", "b3d5d47cc921", "e32e32b6024e"],
    ),
)


def round_up(run: Run, steps: int, batches: int) -> int:
    trainer, needed = run.trainer, steps + 1
    given = None if getattr(trainer, "_created_lr_scheduler", False) else trainer.lr_scheduler
    makers = trainer.create_scheduler, trainer.create_optimizer_and_scheduler
    if trainer.args.max_steps > 0:  # the run is as long either way
        is_on = patch.is_on() or (not windows.end_with_the_epoch(run) and patch.corrects())
    elif patch.is_on() and _end_of_a_shorter(given, run, steps):
        return steps
    elif patch.is_on() and not origin.is_librarys(*makers):
        is_on = True
        _end_with_the_schedule(run, steps)
    else:
        is_on = patch.corrects(by=1 / needed, of=filling.OF_THE_STEPS)
    if not is_on:
        return steps
    run.overrides.enter_context(filling.at_the_end_of(filling.EVERY_EPOCH, patch, run))
    return needed


def _end_with_the_schedule(run: Run, steps: int) -> None:
    """A subclass makes its scheduler after the plan, and may count the steps for itself."""
    handler = run.trainer.callback_handler
    on_train_begin = handler.on_train_begin

    def look_first(args: Any, state: Any, control: Any) -> Any:
        end = _end_of_a_shorter(run.trainer.lr_scheduler, run, steps)
        if end:
            state.max_steps = end
        else:
            patch.trigger(by=1 / (steps + 1), of=filling.OF_THE_STEPS)
        return on_train_begin(args, state, control)

    run.overrides.enter_context(override_name(vars(handler), "on_train_begin", look_first))


def _end_of_a_shorter(scheduler: Any, run: Run, steps: int) -> int | None:
    """The further steps would be taken at a rate of 0 or less, at a rising one, or not at all."""
    planned, needed = (math.ceil(run.trainer.args.num_train_epochs * n) for n in (steps, steps + 1))
    end = early_end(run.trainer, scheduler, planned, needed)
    if end:
        run.warn_once(
            f"{patch.id} leaves this run short, as your schedule is made for {end} steps. To "
            f"train on every row of every epoch, make it for {needed}."
        )
    return end


owner.join(patch, around_run=partial(planning.revised_by, round_up))
checkpoints.keep(patch)

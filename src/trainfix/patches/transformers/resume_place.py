from __future__ import annotations

import math
from functools import partial
from typing import Any

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches.transformers._step import owner, planning, windows
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-resume-place",
    summary="With accumulation, a resume after the first epoch goes on from the wrong batch",
    symptoms=[SILENT],
    cause="Trainer finds its place from the steps of an epoch, rounded down. So it takes each "
    "short last window for the next epoch's first.",
    fix="Goes on from the epoch and the share of it that the checkpoint records. It is for the "
    "runs that do not have `transformers-epoch-tail-dropped`, such as those begun without it.",
    affects=releases("transformers", since="4.31", fixed="4.52", untested_since="0"),
    meets=common("a resume with accumulation", Trait.ACCUMULATION),
    default_since="0.6.0",
    unpatched="the resumed run left out some batches.",
    needs=["transformers-resume-last-window", "transformers-window-sized-by-rows"],
    limits="It does not act with `ignore_data_skip`, or if the data or the batch size has changed "
    "so that the checkpoint's epoch no longer fits its step. On 4.46 the resumed epoch's labels "
    "are counted in other accumulation windows than in the unbroken run.",
    fingerprint=Fingerprint(
        *(f"transformers.trainer:Trainer.{planner}" for planner in planning.PLANNERS),
        digests=["5f679816640a", "6185b023875f", "64d42286ccb9", "b3d5d47cc921", "e32e32b6024e"],
    ),
)


class _StepsAnEpoch(int):
    """Trainer's place is `step // this` epochs, and `step % this * accumulation` batches."""

    run: Run
    batches: int
    state_when_planned: Any

    def __rfloordiv__(self, step: int) -> int:
        return self._place(step)[0]

    def __rmod__(self, step: int) -> int:
        steps = _StepsTaken(step % int(self))
        steps.batches = self._place(step)[1]
        return steps

    def _place(self, step: int) -> tuple[int, int]:
        args, state = self.run.trainer.args, self.run.trainer.state
        size = args.gradient_accumulation_steps
        epochs, steps = divmod(step, int(self))
        as_planned = epochs, steps * size
        trained = (state.epoch or 0) * self.batches
        is_whole = trained > 0 and math.isclose(trained, round(trained), rel_tol=1e-12)
        if state is self.state_when_planned or args.ignore_data_skip or not is_whole:
            return as_planned
        epoch, batch = divmod(round(trained), self.batches)
        # Up to trainfix 0.5, the recorded epoch counted what a short window was filled with.
        place = epoch, batch - batch % size if windows.end_with_the_epoch(self.run) else batch
        epochs_at_least, steps_at_least = divmod(step, int(self) + 1)
        fits = (epochs_at_least, steps_at_least * size) <= place < as_planned
        if fits and step < (state.max_steps or math.inf):
            missed = (epochs - epoch) * self.batches + as_planned[1] - place[1]
            patch.trigger(by=missed / self.batches, of="an epoch")
            return place
        return as_planned


class _StepsTaken(int):
    batches: int

    def __mul__(self, accumulation: int) -> int:
        return self.batches


def by_the_checkpoint(run: Run, steps: int, batches: int) -> int:
    if not run.is_resumed or steps * run.trainer.args.gradient_accumulation_steps >= batches:
        return steps
    number = _StepsAnEpoch(steps)
    number.run, number.batches, number.state_when_planned = run, batches, run.trainer.state
    return number


# Its id sorts after that of the patch that rounds up, so it is given the final number.
owner.join(patch, around_run=partial(planning.revised_by, by_the_checkpoint))

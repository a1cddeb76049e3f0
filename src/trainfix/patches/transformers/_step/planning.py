"""Before 4.52, have a say in Trainer's number of steps an epoch.

Before 4.49 it is worked out inside the loop, and passes through no call but `max`.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any, Callable, Iterator

from trainfix.patches._overrides import override_name
from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers._step.run import Run, current_run

PLANNERS = (TRAINERS_LOOP, "set_initial_training_values")


@contextlib.contextmanager
def revised_by(revise: Callable[[Run, int, int], int], run: Run) -> Iterator[None]:
    """`revise(run, steps, batches)` returns the steps of an epoch that ends in a short window."""
    run.planners.append(revise)
    with override_name(vars(sys.modules["transformers.trainer"]), "max", _max_or_revised):
        yield


def _max_or_revised(*numbers: Any, **options: Any) -> Any:
    run, caller = current_run(), sys._getframe(1)
    steps = max(*numbers, **options)
    if run is None or caller.f_code.co_name not in PLANNERS or numbers[1:] != (1,):
        return steps
    batches = caller.f_locals.get("len_dataloader") or 0
    if steps * run.trainer.args.gradient_accumulation_steps < batches:
        for revise in run.planners:
            steps = revise(run, steps, batches)
    return steps

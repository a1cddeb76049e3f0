from __future__ import annotations

import contextlib
import sys
from typing import Any, ContextManager

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.accelerate._no_sync import TRAINERS_LOOP
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.run import Run

patch = Patch(
    "transformers-step-without-sync",
    summary="Trainer steps on gradients that its ranks have not averaged",
    symptoms=[SILENT],
    cause="4.46.2 enters `no_sync` at each step's last micro-batch. 4.46.3 does so from the "
    "second epoch on, if the accumulation steps do not divide an epoch's batches.",
    fix="Stays out of `no_sync` at a micro-batch that is followed by a step.",
    affects=releases("transformers", since="4.46.2", fixed="4.47"),
    meets=common("several ranks under Trainer", Trait.RANKS, Trait.TRANSFORMERS),
    shows_as=[FindingKind.UNREDUCED, FindingKind.APART],
    default_since="0.4.0",
    unpatched="each rank stepped on gradients of its own, so the ranks' weights drifted apart.",
    fingerprint=Fingerprint(owner.LOOP, digests=["a33977e742d4", "b1e3cdee3cb2"]),
)


def average_before_each_step(run: Run) -> ContextManager[None]:
    accelerator = run.trainer.accelerator
    if accelerator.num_processes == 1 or run.trainer.is_deepspeed_enabled:  # which averages anyway
        return contextlib.nullcontext()
    no_sync = accelerator.no_sync

    def unless_it_steps(model: Any) -> Any:
        if accelerator.sync_gradients and sys._getframe(1).f_code.co_name == TRAINERS_LOOP:
            patch.trigger()
            return contextlib.nullcontext()
        return no_sync(model)

    return override_name(vars(accelerator), "no_sync", unless_it_steps)


owner.join(patch, around_run=average_before_each_step)

from __future__ import annotations

import contextlib
import functools
from typing import Any, ContextManager

from trainfix.core.bug import Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._loader import loader_of
from trainfix.patches.transformers._step import owner
from trainfix.patches.transformers._step.run import Run, engine_of

patch = Patch(
    "transformers-deepspeed-epoch-end",
    summary="DeepSpeed takes no step at an epoch's short last window, though Trainer counts one",
    symptoms=[SILENT],
    cause="Trainer begins its windows anew with each epoch. accelerate does not tell DeepSpeed, "
    "which goes on counting micro-batches.",
    fix="Moves the engine's count on to the end of a step wherever Trainer steps.",
    affects=releases("transformers", since="4.47")
    & releases("accelerate", fixed="1.8")
    & releases("deepspeed"),
    meets=common("DeepSpeed with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION),
    default_since="0.4.0",
    unpatched="from the first epoch's end on, DeepSpeed stepped at other batches than Trainer "
    "scaled, saved and logged for, and the run's last batches were lost.",
    fingerprint=Fingerprint(
        "accelerate.utils.deepspeed:DeepSpeedEngineWrapper.backward", digests=["f7e00ded4faa"]
    ),
)


def step_with_trainer(run: Run) -> ContextManager[None]:
    trainer = run.trainer
    if not trainer.is_deepspeed_enabled:
        return contextlib.nullcontext()
    accelerator, backward = trainer.accelerator, trainer.accelerator.backward

    @functools.wraps(backward)
    def catch_up(loss: Any, **options: Any) -> Any:
        engine = engine_of(trainer)
        is_told = getattr(engine, "_is_gradient_accumulation_boundary", None) is not None
        lacking = -(engine.micro_steps + 1) % engine.gradient_accumulation_steps()
        if lacking and accelerator.sync_gradients and not is_told and _is_at_an_epochs_end(trainer):
            patch.trigger()
            engine.micro_steps += lacking
        return backward(loss, **options)

    return override_name(vars(accelerator), "backward", catch_up)


owner.join(patch, around_run=step_with_trainer)


def _is_at_an_epochs_end(trainer: Any) -> bool:
    """A subclass that calls the backward twice a micro-batch is left to count as it does."""
    from transformers.trainer_utils import has_length

    loader = loader_of(trainer)
    if not has_length(loader):
        return False
    steps, engine = trainer.args.gradient_accumulation_steps, engine_of(trainer)
    return bool((engine.micro_steps + 1) % steps == len(loader) % steps)

from __future__ import annotations

import functools
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._lending import lent
from trainfix.patches.transformers._loader import loader_of
from trainfix.patches.transformers._run import LOOP, engine_of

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
    unpatched="from the first epoch's end on, DeepSpeed stepped at other batches than Trainer "
    "scaled, saved and logged for, and the run's last batches were lost.",
    fingerprint=Fingerprint(
        "accelerate.utils.deepspeed:DeepSpeedEngineWrapper.backward", digests=["f7e00ded4faa"]
    ),
)


@patch.wrap(LOOP)
def step_with_trainer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if not self.is_deepspeed_enabled:
        return original(self, *args, **kwargs)
    accelerator, backward = self.accelerator, self.accelerator.backward

    @functools.wraps(backward)
    def catch_up(loss: Any, **options: Any) -> Any:
        engine = engine_of(self)
        is_told = getattr(engine, "_is_gradient_accumulation_boundary", None) is not None
        lacking = -(engine.micro_steps + 1) % engine.gradient_accumulation_steps()
        if lacking and accelerator.sync_gradients and not is_told and _is_at_an_epochs_end(self):
            patch.trigger()
            engine.micro_steps += lacking
        return backward(loss, **options)

    with lent(vars(accelerator), "backward", catch_up):
        return original(self, *args, **kwargs)


def _is_at_an_epochs_end(trainer: Any) -> bool:
    """A subclass that calls the backward twice a micro-batch is left to count as it does."""
    from transformers.trainer_utils import has_length

    loader = loader_of(trainer)
    if not has_length(loader):
        return False
    steps, engine = trainer.args.gradient_accumulation_steps, engine_of(trainer)
    return bool((engine.micro_steps + 1) % steps == len(loader) % steps)

from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases

TRAINER = "transformers.trainer:Trainer"

patch = Patch(
    "transformers-data-parallel-unscaled",
    summary="With fp16 on several GPUs and no launcher, gradients keep the loss scale",
    symptoms=[SILENT],
    cause="Under DataParallel, Trainer does not give its optimizer to accelerate. So accelerate "
    "scales the loss, and nothing unscales the gradients or skips a step that overflows.",
    fix="Gives accelerate the optimizer, as later releases do.",
    affects=releases("transformers", since="4.31", fixed="4.57", untested_since="0"),
    meets=occasional("fp16 on several GPUs with no launcher", Trait.TRANSFORMERS, Trait.FP16),
    default_since="0.7.0",
    unpatched="gradients were too large by the loss scale, 65536, so every step was clipped. An "
    "overflow made the weights NaN.",
    limits="It acts once `accelerator.backward` scales a loss. If your script makes up for the bug "
    "by dividing the gradients itself, remove that.",
    fingerprint=Fingerprint(
        f"{TRAINER}._inner_training_loop", digests=["4a4f8ec2fbb7", "95c8fa035b50", "b1e3cdee3cb2"]
    ),
)
_waiting: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()  # by accelerator


@patch.wrap(f"{TRAINER}._wrap_model")
def note_the_trainer(
    original: Original, self: Any, model: Any, training: bool = True, *args: Any, **kwargs: Any
) -> Any:
    import torch

    wrapped = original(self, model, training, *args, **kwargs)
    is_replicated = isinstance(wrapped, torch.nn.DataParallel) and wrapped is not self.model
    if training and is_replicated and self.optimizer and self.accelerator.scaler is not None:
        _waiting[self.accelerator] = weakref.ref(self)
    return wrapped


@patch.wrap("accelerate.accelerator:Accelerator.backward")
def prepare_the_optimizer(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    """No sooner: a `training_step` that calls `loss.backward()` has nothing to unscale."""
    trainer = _waiting.pop(self, lambda: None)()
    if trainer is not None:
        patch.trigger(changed_result=not hasattr(trainer.optimizer, "scaler"))
        # A resume has put the optimizer's state where it belongs.
        trainer.optimizer = self.prepare(trainer.optimizer, device_placement=[False])
    return original(self, *args, **kwargs)

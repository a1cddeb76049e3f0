from __future__ import annotations

from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import ENGINE

patch = Patch(
    "deepspeed-zero0-fp16-loss-scale",
    summary="fp16 without ZeRO divides gradients by a loss scale that was never applied",
    symptoms=[SILENT],
    cause="`engine.backward` scales the loss only for ZeRO's optimizers. The fp16 optimizers "
    "still undo the scale when they step.",
    fix="Scales the loss's gradient for them too.",
    affects=releases("deepspeed", since="0.18.3", open_through=NEWEST),
    meets=occasional("fp16 without ZeRO", Trait.ZERO0, Trait.FP16),
    shows_as=[FindingKind.ENGINE_WEIGHT, FindingKind.FACTOR],
    default_since="0.1.0",
    unpatched="gradients were too small by the loss scale, and small ones underflowed to zero.",
    fingerprint=Fingerprint(f"{ENGINE}.backward", digests=["c4ad36ec201e", "26c09ee0694f"]),
)


@patch.wrap(f"{ENGINE}.backward")
def apply_the_scale(original: Original, self: Any, loss: Any, *args: Any, **kwargs: Any) -> Any:
    unscales = self.fp16_enabled() and hasattr(self.optimizer, "overflow_checker")
    if unscales and getattr(loss, "grad_fn", None) is not None:
        scale = self.optimizer.loss_scale
        if scale != 1 and not came_in_mid_step(patch, self):
            patch.trigger()
            loss = loss.clone()  # its value is logged and returned, so that stays unscaled
            loss.register_hook(lambda gradient: gradient * scale)
    return original(self, loss, *args, **kwargs)

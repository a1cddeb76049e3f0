from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, occasional
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._library import NEWEST
from trainfix.patches.deepspeed._targets import FUSED_HALF_OPTIMIZER, HALF_OPTIMIZER

patch = Patch(
    "deepspeed-zero0-startup-step",
    summary="Half precision without ZeRO takes an extra optimizer step before training starts",
    symptoms=[SILENT],
    cause="To make the optimizer allocate its state, DeepSpeed steps it once on zero gradients. "
    "That applies weight decay at the full rate, and puts Adam's bias correction a step ahead.",
    fix="Takes that step only where it changes nothing. Otherwise the first real step allocates "
    "the state, as it does under ZeRO.",
    affects=releases("deepspeed", since="0.3.1", open_through=NEWEST, untested_since="0"),
    meets=occasional(
        "half precision without ZeRO",
        Trait.ZERO0 | Trait.ZERO1,
        Trait.HALF,
        Trait.ZERO0 | Trait.FP32_SUM,
    ),
    shows_as=[FindingKind.HIDDEN_STEP, FindingKind.WORKING_COPY],
    default_since="0.1.0",
    unpatched="an extra step at start-up decayed the weights or advanced the optimizer's count.",
    fingerprint=Fingerprint(
        f"{HALF_OPTIMIZER}.initialize_optimizer_states",
        digests=["af9083082f33", "4b974de4ee9d", "dba5ee41317d"],
    ),
)

_spared: weakref.WeakSet[Any] = weakref.WeakSet()  # optimizers that the step would have changed


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.initialize_optimizer_states")
@patch.wrap(f"{HALF_OPTIMIZER}.initialize_optimizer_states")
def skip_the_step(original: Original, self: Any) -> None:
    # The 1-bit optimizers set themselves up in this step, and then discard its effects.
    sets_up = type(self.optimizer).__module__.startswith("deepspeed.runtime.fp16.onebit")
    if sets_up or _ignores_zero_gradients(self.optimizer):
        original(self)
    else:
        _spared.add(self)


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.load_state_dict")
@patch.wrap(f"{HALF_OPTIMIZER}.load_state_dict")
def note_the_resume(
    original: Original, self: Any, state_dict: Any, load_optimizer_states: bool = True
) -> Any:
    """A whole checkpoint would have overwritten all that the step did."""
    if load_optimizer_states:
        _spared.discard(self)
    return original(self, state_dict, load_optimizer_states)


@patch.wrap(f"{FUSED_HALF_OPTIMIZER}.step")
@patch.wrap(f"{HALF_OPTIMIZER}.step")
def notice_the_training(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if self in _spared:
        patch.trigger()
    return original(self, *args, **kwargs)


def _ignores_zero_gradients(optimizer: Any) -> bool:
    """Most optimizers count their steps. Dampening spares only the very first one."""
    counts = type(optimizer).__name__ not in ("SGD", "RMSprop", "Adadelta")
    groups = optimizer.param_groups
    if type(optimizer).__name__ == "SGD":  # with neither, as when a warm-up starts, it does nothing
        groups = [group for group in groups if group["lr"] or group.get("momentum")]
    return not counts and not any(
        group.get("weight_decay") or group.get("dampening") for group in groups
    )

from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, common
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.deepspeed._late import came_in_mid_step
from trainfix.patches.deepspeed._targets import ENGINE

DIVIDE = f"{ENGINE}._backward_prologue_per_tensor"

patch = Patch(
    "deepspeed-scale-wrt-gas",
    summary="`scale_wrt_gas=False`, which transformers' Trainer passes, is ignored",
    symptoms=[SILENT],
    cause="Dividing by the accumulation steps moved to hooks on the model's outputs, and they "
    "never see the argument.",
    fix="Turns the hooks' division off during such a call.",
    affects=releases("deepspeed", since="0.18.3", fixed="0.18.4"),
    meets=common("Trainer with accumulation", Trait.DEEPSPEED, Trait.ACCUMULATION),
    shows_as=[FindingKind.ENGINE_WEIGHT, FindingKind.DIVIDED_TWICE, FindingKind.MISCOUNTED],
    default_since="0.1.0",
    unpatched="gradients that the caller had divided by the accumulation steps were divided again.",
    links=["https://github.com/deepspeedai/DeepSpeed/pull/7724"],
    fingerprint=Fingerprint(DIVIDE, digests=["95d63232270e"]),
)

_already_divided: weakref.WeakSet[Any] = weakref.WeakSet()  # engines, during such a call


# That patch passes on scale_wrt_gas=False of its own accord, which is not the caller's word.
@patch.wrap(f"{ENGINE}.backward", outside=["deepspeed-accumulation-scaling"])
def note_the_argument(
    original: Original, self: Any, loss: Any, retain_graph: bool = False, scale_wrt_gas: bool = True
) -> Any:
    divides = self.gradient_accumulation_steps() > 1
    if divides and not scale_wrt_gas and not came_in_mid_step(patch, self):
        _already_divided.add(self)
    try:
        return original(self, loss, retain_graph, scale_wrt_gas)
    finally:
        _already_divided.discard(self)


@patch.wrap(DIVIDE)
def divide_only_if_asked(original: Original, self: Any, grad: Any) -> Any:
    if self not in _already_divided:
        return original(self, grad)
    patch.trigger()
    return grad

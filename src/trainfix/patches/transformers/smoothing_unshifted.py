from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers._causal import shifts_labels
from trainfix.patches.transformers._library import NEWEST

LOSS = "transformers.trainer:Trainer.compute_loss"
SMOOTHERS_MODULE = "transformers.trainer_pt_utils"

patch = Patch(
    "transformers-smoothing-unshifted",
    summary="With label smoothing, a vision-language model is trained to repeat its input",
    symptoms=[SILENT],
    cause="Trainer shifts the labels only for a class whose name is in its list of causal models. "
    "That lacks most `ForConditionalGeneration` decoders, and every subclass.",
    fix="Shifts them for any of transformers' causal heads, and for a subclass of one that keeps "
    "its `forward`.",
    affects=releases("transformers", since="4.31", open_through=NEWEST, untested_since="0"),
    unpatched="label smoothing scored each token against itself, and not against the next.",
    limits="A model whose `forward` is not transformers' own is left alone, as it may expect "
    "labels that are shifted already.",
    fingerprint=Fingerprint(LOSS, digests=[]),
)

_is_causal: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # by model
_smoothers_to_shift: list[Any] = []


@patch.wrap(LOSS)
def note_a_causal_model(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if type(self.label_smoother).__module__ != SMOOTHERS_MODULE:
        return original(self, *args, **kwargs)
    if self.model not in _is_causal:
        _is_causal[self.model] = shifts_labels(self.model, by_its_own_forward=True)
    _smoothers_to_shift.append(self.label_smoother if _is_causal[self.model] else None)
    try:
        return original(self, *args, **kwargs)
    finally:
        _smoothers_to_shift.pop()


@patch.wrap(f"{SMOOTHERS_MODULE}:LabelSmoother.__call__")
def shift(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    is_due = bool(_smoothers_to_shift) and _smoothers_to_shift[-1] is self
    if is_due and len(args) == 2 and not kwargs.get("shift_labels"):
        patch.trigger()
        kwargs["shift_labels"] = True
    return original(self, *args, **kwargs)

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
    "labels that are shifted already. So is a batch whose labels differ from its `input_ids`.",
    fingerprint=Fingerprint(LOSS, digests=["364988d9e6b9", "773212d889b3"]),
)

_is_causal: weakref.WeakKeyDictionary[Any, bool] = weakref.WeakKeyDictionary()  # by model
_calls: list[tuple[Any, Any]] = []  # the smoother, if the model is causal, and the input_ids


@patch.wrap(LOSS)
def note_a_causal_model(
    original: Original, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    if type(self.label_smoother).__module__ != SMOOTHERS_MODULE:
        return original(self, model, inputs, *args, **kwargs)
    if self.model not in _is_causal:
        _is_causal[self.model] = shifts_labels(self.model, by_its_own_forward=True)
    smoother = self.label_smoother if _is_causal[self.model] else None
    _calls.append((smoother, inputs.get("input_ids")))
    try:
        return original(self, model, inputs, *args, **kwargs)
    finally:
        _calls.pop()


@patch.wrap(f"{SMOOTHERS_MODULE}:LabelSmoother.__call__")
def shift(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    smoother, tokens = _calls[-1] if _calls else (None, None)
    is_due = smoother is self and len(args) == 2 and not kwargs.get("shift_labels")
    if is_due and (tokens is None or _repeat(args[1], tokens, self.ignore_index)):
        patch.trigger()
        kwargs["shift_labels"] = True
    return original(self, *args, **kwargs)


def _repeat(labels: Any, tokens: Any, ignored: int) -> bool:
    """If they do not, the user has shifted them."""
    if labels.shape != tokens.shape:
        return False
    return bool(((labels == tokens.to(labels.device)) | (labels == ignored)).all())

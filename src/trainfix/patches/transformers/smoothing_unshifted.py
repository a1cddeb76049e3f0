from __future__ import annotations

import weakref
from typing import Any

from trainfix.core.bug import FindingKind, Trait, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches.transformers import _alignment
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
    meets=rare("label smoothing, vision-language", Trait.SMOOTHING, Trait.TRANSFORMERS),
    shows_as=[FindingKind.UNSHIFTED],
    default_since="0.4.0",
    unpatched="label smoothing scored each token against itself, and not against the next.",
    limits="A model whose `forward` is not transformers' own is left alone, as it may expect "
    "labels that are shifted already. So is a batch whose labels differ from its `input_ids`, "
    "and a run whose `inputs_embeds` are not the model's embeddings of its labels.",
    fingerprint=Fingerprint(LOSS, digests=["364988d9e6b9", "773212d889b3"]),
)


class _Run:
    def __init__(self, model: Any) -> None:
        self.is_causal = shifts_labels(model, by_its_own_forward=True)
        self.repeats: bool | None = None  # whether the labels did, in the last batch that showed it


_runs: weakref.WeakKeyDictionary[Any, _Run] = weakref.WeakKeyDictionary()  # by Trainer
_calls: list[tuple[Any, Any]] = []  # the Trainer and its inputs


@patch.wrap(LOSS)
def note_the_inputs(
    original: Original, self: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any
) -> Any:
    if type(self.label_smoother).__module__ != SMOOTHERS_MODULE:
        return original(self, model, inputs, *args, **kwargs)
    _calls.append((self, inputs))
    try:
        return original(self, model, inputs, *args, **kwargs)
    finally:
        _calls.pop()


@patch.wrap(f"{SMOOTHERS_MODULE}:LabelSmoother.__call__")
def shift(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    if _calls and len(args) == 2 and not kwargs.get("shift_labels"):
        trainer, inputs = _calls[-1]
        if trainer.label_smoother is self and _is_due(trainer, inputs, args[1]):
            patch.trigger()
            kwargs["shift_labels"] = True
    return original(self, *args, **kwargs)


def _is_due(trainer: Any, inputs: Any, labels: Any) -> bool:
    model, ignored = trainer.model, trainer.label_smoother.ignore_index
    if trainer not in _runs:
        _runs[trainer] = _Run(model)
    run = _runs[trainer]
    if not run.is_causal:
        return False
    tokens, embeddings = inputs.get("input_ids"), inputs.get("inputs_embeds")
    found = None
    if tokens is not None:
        found = _alignment.with_tokens(labels, tokens, ignored)
    elif embeddings is not None:
        found = _alignment.with_embeddings(labels, embeddings, model, ignored)
    if found is None:
        return False
    repeats = found.repeat == found.scored
    follows = found.follow == found.scored - found.at_the_end
    if repeats != follows:
        run.repeats = repeats
    elif repeats and found.at_the_end and run.repeats is None:
        run.repeats = True
    # Embeddings that were computed beforehand drift from a table that is being trained.
    return bool(run.repeats and (repeats or tokens is None))

from __future__ import annotations

import contextlib
import functools
import inspect
from contextvars import ContextVar
from types import ModuleType
from typing import Any, Callable, Iterator

from trainfix.core.bug import FindingKind, rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers import _alignment

# Their decoder reads the labels one step late.
SHIFT_THEIR_INPUT = {
    "cohere_asr": "CohereAsrForConditionalGeneration",
    "florence2": "Florence2ForConditionalGeneration",
    "moonshine": "MoonshineForConditionalGeneration",
    "moonshine_streaming": "MoonshineStreamingForConditionalGeneration",
    "pp_formulanet": "PPFormulaNetForConditionalGeneration",
    "vision_encoder_decoder": "VisionEncoderDecoderModel",
}
# They shift the labels and flatten them. Once upstream has mended one, it does not flatten.
SHIFT_THEIR_LABELS = {
    "git": "GitForCausalLM",
    "jetmoe": "JetMoeForCausalLM",
    "moshi": "MoshiForCausalLM",
}
CLASSES = [*SHIFT_THEIR_INPUT.values(), *SHIFT_THEIR_LABELS.values()]
FORWARDS = {
    folder: f"transformers.models.{folder}.modeling_{folder}:{name}.forward"
    for folder, name in {**SHIFT_THEIR_INPUT, **SHIFT_THEIR_LABELS}.items()
}
# Values of a model's `loss_type`. In 4.48.0 nothing else can choose its loss.
CAUSAL, ALIGNED, ALIGNED_IF_FLAT = "ForCausalLM", "trainfix_aligned", "trainfix_flat"
IGNORED_LABEL = -100

patch = Patch(
    "transformers-double-shift",
    summary="Donut, TrOCR, Florence-2, GIT, Moonshine and others learn the token after next",
    symptoms=[SILENT],
    cause="These models align their labels with their logits, and then call the causal loss, which "
    "shifts the labels once more. Upstream mended them one at a time.",
    fix="Scores the aligned labels as they are, in VisionEncoderDecoderModel, Florence-2, GIT, "
    "JetMoE, Moshi, Moonshine, Moonshine Streaming, Cohere ASR and PP-FormulaNet.",
    affects=releases("transformers", since="4.48", fixed="5.17"),
    meets=rare("Donut, TrOCR, Florence-2, GIT and others"),
    shows_as=[FindingKind.SHIFTED_TWICE],
    default_since="0.4.0",
    links=["https://github.com/huggingface/transformers/issues/40111"],
    unpatched="the model was trained to predict the token after next.",
    limits="A call that works around the bug is left alone: one with a `loss_function` of your "
    "own, with `shift_labels`, whose decoder inputs are the labels unshifted, or whose labels "
    "run one position behind its inputs. So is one whose `decoder_inputs_embeds` do not show "
    "which they are.",
    fingerprint=Fingerprint(
        *FORWARDS.values(), digests=["5c25baec9668", "6c29f9ec83c9", "74eec12ce360", "cf694777f883"]
    ),
)
# Asked only by a loss that meets the bug, as the answer waits for the device.
_are_late: ContextVar[Callable[[], bool]] = ContextVar("are_late", default=bool)


@patch.setup("transformers.loss.loss_utils")
def offer_the_losses(losses: ModuleType) -> Iterator[None]:
    known = losses.LOSS_MAPPING

    def aligned(logits: Any, labels: Any, vocab_size: int, *args: Any, **options: Any) -> Any:
        if options.get("shift_labels") is not None:
            return known[CAUSAL](logits, labels, vocab_size, *args, **options)
        patch.trigger()
        scores, targets = logits.float().reshape(-1, vocab_size), labels.reshape(-1)
        return losses.fixed_cross_entropy(scores, targets.to(scores.device), *args, **options)

    def aligned_if_flat(logits: Any, labels: Any, *args: Any, **options: Any) -> Any:
        is_due = labels is not None and labels.dim() == 1 and not _are_late.get()()
        return (aligned if is_due else known[CAUSAL])(logits, labels, *args, **options)

    with contextlib.ExitStack() as overrides:
        overrides.enter_context(override_name(known, ALIGNED, aligned))
        overrides.enter_context(override_name(known, ALIGNED_IF_FLAT, aligned_if_flat))
        yield


def after_shifted_input(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    given = _named(original, args, kwargs)
    if not _will_shift(self, given) or _reads_labels_unshifted(self, given):
        return original(self, *args, **kwargs)
    with override_name(vars(self), "loss_type", ALIGNED):
        return original(self, *args, **kwargs)


def after_shifted_labels(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    given = _named(original, args, kwargs)
    if not _will_shift(self, given):
        return original(self, *args, **kwargs)
    inputs = args[0] if args else given.get("input_ids")
    if inputs is None and given.get("inputs_embeds") is not None:
        inputs = given["inputs_embeds"].detach().clone()  # GIT adds the positions in place
    token = _are_late.set(functools.partial(_labels_are_late, self, given["labels"], inputs))
    try:
        with override_name(vars(self), "loss_type", ALIGNED_IF_FLAT):
            return original(self, *args, **kwargs)
    finally:
        _are_late.reset(token)


for _folder, _target in FORWARDS.items():
    _fix = after_shifted_input if _folder in SHIFT_THEIR_INPUT else after_shifted_labels
    patch.wrap(_target, optional=True)(_fix)


def _named(forward: Original, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    names = list(inspect.signature(forward).parameters)[1:] if len(args) > 1 else []
    return {**dict(zip(names, args)), **kwargs}


def _will_shift(model: Any, given: dict[str, Any]) -> bool:
    """Without asking for `loss_function`, which logs a warning for a model that never uses it."""
    from transformers.loss.loss_utils import LOSS_MAPPING

    if given.get("labels") is None or hasattr(model, "_loss_function"):
        return False
    causal = LOSS_MAPPING[CAUSAL]
    return LOSS_MAPPING.get(getattr(model, "loss_type", None), causal) is causal


def _reads_labels_unshifted(model: Any, given: dict[str, Any]) -> bool:
    """Then the loss's own shift is the only one. Some inputs may have been masked or dropped."""
    labels, tokens = given["labels"], given.get("decoder_input_ids")
    embeddings = given.get("decoder_inputs_embeds")
    if tokens is not None:
        found = _alignment.with_tokens(labels, tokens, IGNORED_LABEL)
        return found is not None and found.repeat > found.follow
    if embeddings is None:
        return False
    found = _alignment.with_embeddings(labels, embeddings, model.get_decoder(), IGNORED_LABEL)
    return found is None or found.repeat >= found.follow


def _labels_are_late(model: Any, labels: Any, inputs: Any) -> bool:
    """Whether the script has undone one of the two shifts, by moving its labels to the right."""

    def repeats(read: Any) -> int:
        if read.is_floating_point():
            found = _alignment.with_embeddings(labels[:, 1:], read, model, IGNORED_LABEL)
        else:
            found = _alignment.with_tokens(labels[:, 1:], read, IGNORED_LABEL)
        return 0 if found is None else found.repeat

    return repeats(inputs[:, :-1]) > repeats(inputs[:, 1:])

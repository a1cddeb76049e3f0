from __future__ import annotations

import threading
from typing import Any

from trainfix.core.bug import rare
from trainfix.core.declaration import SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.errors import warn
from trainfix.patches._overrides import override_name
from trainfix.patches.peft import _scale_history
from trainfix.patches.peft._embedding_scale import scale_of

EMBEDDING = _scale_history.EMBEDDING
DIVISORS = "_trainfix_divisors"  # plain numbers on the layer, so that a copy of it can unmerge

patch = Patch(
    "peft-scaled-embedding-merge",
    summary="LoRA on a scaled embedding, as in Gemma 3, merges into another model than was trained",
    symptoms=[SILENT],
    cause="The adapter's output is added after the embedding's scale, but once it is merged into "
    "the weight it is scaled too.",
    fix="Divides by the scale when merging and unmerging. Training and saved adapters stay as "
    "they are.",
    affects=releases("peft", since="0.7", fixed="0.18"),
    meets=rare("merging LoRA on Gemma's embedding"),
    default_since="0.4.0",
    links=["https://github.com/huggingface/peft/issues/2809"],
    unpatched="merging multiplied the embedding's adapter by the embedding's scale.",
    limits="It does not act once the process has loaded an adapter from PEFT 0.18 or later, which "
    "merges rightly. In BART and its kin, and in Gemma 1 and 2, it corrects only an adapter that "
    "this process trained, or made and ran; any other gets a warning. A head that is tied to the "
    "embedding still changes with it.",
    fingerprint=Fingerprint(
        f"{EMBEDDING}.forward", digests=["027194335e1d", "2f3aa665e3dc", "50d98186a540"]
    ),
)
_has_warned = threading.Event()
_scale_history.follow(patch)


@patch.wrap(f"{EMBEDDING}.merge")
def merge_unscaled(original: Original, self: Any, *args: Any, **kwargs: Any) -> Any:
    scale = scale_of(self.get_base_layer())
    scale = 1.0 if scale is None else float(scale)
    if scale in (0, 1) or _scale_history.read_newer_adapter.is_set():
        return original(self, *args, **kwargs)
    delta_of = self.get_delta_weight

    def divided(adapter: str) -> Any:
        delta = delta_of(adapter)
        if getattr(self, "use_dora", {}).get(adapter):
            return delta
        if not _scale_history.lacks_the_scale(self, adapter):
            if not _has_warned.is_set() and _matters(delta):
                _warn_of_the_doubt(adapter, scale)
            return delta
        vars(self).setdefault(DIVISORS, {})[adapter] = scale
        if not patch.triggered and _matters(delta):
            patch.trigger()
        return delta / scale

    # Only for this call: `add_weighted_adapter` needs the delta as it is.
    with override_name(vars(self), "get_delta_weight", divided):
        return original(self, *args, **kwargs)


def _matters(delta: Any) -> bool:
    return not delta.is_meta and bool(delta.any())


def _warn_of_the_doubt(adapter: str, scale: float) -> None:
    _has_warned.set()
    warn(
        f"{patch.id} left the merge of {adapter!r} as PEFT does it. That is right if it was "
        "trained with a transformers whose embedding layer did not yet apply the scale (for BART "
        "and its kin, before 4.41). If it was trained with this one, first run "
        f"`layer.scaling[{adapter!r}] /= {scale:g}` on each embedding layer that it adapts."
    )


@patch.wrap(f"{EMBEDDING}.unmerge")
def unmerge_as_merged(original: Original, self: Any) -> Any:
    divisors, delta_of = vars(self).pop(DIVISORS, None), self.get_delta_weight
    if not divisors:
        return original(self)
    with override_name(
        vars(self), "get_delta_weight", lambda adapter: delta_of(adapter) / divisors.get(adapter, 1)
    ):
        return original(self)

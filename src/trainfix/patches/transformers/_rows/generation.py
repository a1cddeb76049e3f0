"""Caches, and the parts of `generate` that a model's own code calls or overrides."""

from __future__ import annotations

import functools
import inspect
from typing import Any, Callable, Dict

from trainfix.core.gate import Gate
from trainfix.patches._changes import Attribute, Keyword, Required, Row
from trainfix.patches._changes.stopping import would_stop
from trainfix.patches._overrides import override_name
from trainfix.patches.transformers._rows.kinds import (
    Overridden,
    Pending,
    Wrapped,
    is_the_librarys,
    since,
)
from trainfix.patches.transformers._rows.models import MODEL

CACHE = "transformers.cache_utils:DynamicCache"
MIXIN = "transformers.generation.utils:GenerationMixin"
PAST = "past_key_values"
PREPARE = "prepare_inputs_for_generation"
Rewrite = Callable[[Dict[str, Any], Any], Any]


def usable_length(cache: Any, new_seq_length: int, layer_idx: int = 0) -> Any:
    return cache.get_seq_length(layer_idx)


def of_layers(name: str) -> property:
    """A tuple, so that an assignment fails and is not lost."""

    def read(cache: Any) -> tuple[Any, ...]:
        return tuple(getattr(layer, name) for layer in cache.layers if layer.keys is not None)

    return property(read)


def to_pairs(cache: Any) -> tuple[Any, ...]:
    return tuple((layer.keys, layer.values) for layer in cache.layers)


def from_pairs(kind: Any, past_key_values: Any = None) -> Any:
    cache = kind()
    for layer, (keys, values, *_) in enumerate(past_key_values or ()):
        cache.update(keys, values, layer)
    return cache


def extract_past(model: Any, outputs: Any, standardize_cache_format: bool = False) -> Any:
    """With its name, as from 4.42. `unwrap_past` serves the callers from before."""
    if standardize_cache_format and hasattr(model, "_convert_to_standard_cache"):
        raise TypeError("Call `_convert_to_standard_cache` on the cache yourself.")
    if "cache_params" in outputs and PAST not in outputs:
        return "cache_params", outputs.cache_params
    names = (name for name in (PAST, "mems", "past_buckets_states") if name in outputs)
    return PAST, next((outputs[name] for name in names), None)


def unwrap_past(row: Row, call: Pending) -> Any:
    """An older override keeps the pair of a name and a cache as if it were the cache."""
    inputs = call()
    past: Any = inputs.get(PAST) if isinstance(inputs, dict) else None
    is_pair = isinstance(past, tuple) and len(past) == 2
    if is_pair and isinstance(past[0], str) and would_stop(ValueError):
        row.act()
        inputs[PAST] = past[1]
    return inputs


def forward_without(name: str, when: Gate | None, rewrite: Rewrite, advice: str) -> Wrapped:
    """An input that `generate` prepares, and that a model's own `forward` does not take.

    rewrite: from the inputs and `forward`'s parameters, the inputs without it, or None.
    """

    def generate(row: Row, call: Pending) -> Any:
        model = call.args[0]
        if is_the_librarys(type(model)):
            return call()
        prepare, takes = getattr(model, PREPARE), inspect.signature(model.forward).parameters
        if name in takes or any(found.kind is found.VAR_KEYWORD for found in takes.values()):
            return call()

        @functools.wraps(prepare)
        def prepare_as_before(*args: Any, **kwargs: Any) -> Any:
            inputs = prepare(*args, **kwargs)
            older = rewrite(dict(inputs), takes) if name in inputs else None
            if older is None or not would_stop(TypeError):
                return inputs
            row.act()
            return older

        with override_name(vars(model), PREPARE, prepare_as_before):
            return call()

    return Wrapped(
        f"def PreTrainedModel.forward() without {name}",
        {f"{MIXIN}.generate": generate},
        when=when,
        errors=[f"forward() got an unexpected keyword argument '{name}'"],
        advice=advice,
    )


def drop_positions(inputs: dict[str, Any], takes: Any) -> Any:
    """A growing cache knows its length, from which the library's layers work the positions out."""
    del inputs["cache_position"]
    grows = type(inputs.get(PAST)).__name__ in ("NoneType", "tuple", "DynamicCache")
    return inputs if grows else None


def rename_cache(inputs: dict[str, Any], takes: Any) -> Any:
    inputs[PAST] = inputs.pop("cache")
    return inputs if PAST in takes else None


def end_tokens(config: Any) -> Any:
    import torch

    return None if config.eos_token_id is None else torch.tensor(config.eos_token_id).view(-1)


BY_LENGTH = "Use `get_seq_length()`."

ROWS: list[Row] = [
    # From 5.13 it is back and gives -1 for no limit, with which older code would crop its mask.
    Attribute(
        f"{CACHE}.get_max_length",
        when=since("4.49", "5.13"),
        value=lambda cache: None,
        advice="A `DynamicCache` has no limit.",
    ),
    Attribute(
        f"{CACHE}.seen_tokens",
        when=since("4.54", "5.13"),
        value=property(lambda cache: cache.get_seq_length()),
        advice=BY_LENGTH,
    ),
    Attribute(
        f"{CACHE}.get_usable_length", when=since("4.54"), value=usable_length, advice=BY_LENGTH
    ),
    *(
        Attribute(
            f"{CACHE}.{part}_cache",
            when=since("4.56"),
            value=of_layers(f"{part}s"),
            advice=f"Use `cache.layers[index].{part}s`.",
        )
        for part in ("key", "value")
    ),
    Attribute(
        f"{CACHE}.to_legacy_cache", when=since("5.0"), value=to_pairs, advice="Keep the cache."
    ),
    Attribute(
        f"{CACHE}.from_legacy_cache",
        when=since("5.0"),
        value=classmethod(from_pairs),
        advice="Use `DynamicCache(pairs)`.",
    ),
    Keyword(
        "standardize_cache_format",
        of=f"{MIXIN}._extract_past_from_model_output",
        when=since("4.44", "4.49"),
        position=1,
        harmless=[False],
        convert=lambda call, _: hasattr(call.owner, "_convert_to_standard_cache") and call.refuse(),
        advice="Leave it out. The method returns the cache's name and the cache.",
    ),
    Attribute(
        f"{MODEL}._extract_past_from_model_output",
        when=since("4.49"),
        value=extract_past,
        advice="Read `outputs.past_key_values`.",
    ),
    Overridden(
        "def GenerationMixin._update_model_kwargs_for_generation",
        {f"{MIXIN}._update_model_kwargs_for_generation": unwrap_past},
        when=since("4.42"),
        # The error itself is a plain failure to unpack. This is the line where ChatGLM meets it.
        errors=["cache_k, cache_v = kv_cache"],
        advice="Keep `outputs.past_key_values` as the cache.",
    ),
    forward_without(
        "cache_position",
        since("4.38", "5.4"),
        drop_positions,
        "Add `cache_position=None` to the model's `forward`, and pass it on.",
    ),
    forward_without("cache", since("5.24"), rename_cache, "Name `forward`'s parameter `cache`."),
    Attribute(
        "transformers.generation.configuration_utils:GenerationConfig._eos_token_tensor",
        when=since("4.43"),
        value=property(end_tokens),
        advice="Call `self._prepare_special_tokens(generation_config)` first.",
    ),
    Required(
        "device",
        of=f"{MIXIN}._get_logits_warper",
        when=since("4.42", "4.45"),
        supply=lambda call: call.owner.device,
    ),
    Attribute(
        f"{MODEL}._get_logits_warper",
        when=since("4.45"),
        advice="Delete the call: `_get_logits_processor` now returns the warpers too.",
    ),
]

"""Caches, and models whose own code takes part in `generate`."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.transformers._examples.shared import add, examples, since

CACHES = since("4.36")
PAST = ((1, 2), (3, 4), (5, 6))


def cache() -> Any:
    """Of one layer, with three tokens."""
    from transformers import DynamicCache

    filled = DynamicCache()
    filled.update(torch.full((1, 1, 3, 1), 1.0), torch.full((1, 1, 3, 1), 2.0), 0)
    return filled


def of_cache(name: str, read: Any, result: object, where: Any = CACHES) -> None:
    add(name, [f"DynamicCache.{name}"], lambda rank: read(cache()), gives=result, where=where)


def from_pairs(filled: Any) -> Any:
    made = type(filled).from_legacy_cache(((torch.ones(1, 1, 2, 1),) * 2,) * 2)
    return made.get_seq_length(1), type(filled).from_legacy_cache(None).get_seq_length()


of_cache("get_max_length", lambda it: it.get_max_length() in (None, -1), True)
of_cache(
    "get_usable_length", lambda it: (it.get_usable_length(2), it.get_usable_length(2, 1)), (3, 0)
)
of_cache("key_cache", lambda it: it.key_cache[0].sum().item(), 3)
of_cache("value_cache", lambda it: it.value_cache[0].sum().item(), 6)
of_cache(
    "to_legacy_cache", lambda it: [part.sum().item() for part in it.to_legacy_cache()[0]], [3, 6]
)
of_cache("from_legacy_cache", from_pairs, (2, 0))
of_cache("seen_tokens", lambda it: it.seen_tokens, 3, since("4.36", "5.13"))


@examples.of("DynamicCache.seen_tokens", gives=False, where=since("5.13"))
def no_count_beside_the_new_limit(rank: Rank) -> Any:
    return hasattr(cache(), "seen_tokens")


def own_llama(**members: Any) -> Any:
    model = language.llama().eval()
    model.__class__ = type("Own", (type(model),), {"__module__": __name__, **members})
    return model


def outputs() -> Any:
    from transformers.modeling_outputs import CausalLMOutputWithPast

    return CausalLMOutputWithPast(logits=torch.ones(1), past_key_values=PAST)


@examples.of(
    "GenerationMixin._extract_past_from_model_output(standardize_cache_format=)",
    "PreTrainedModel._extract_past_from_model_output",
    "def GenerationMixin._update_model_kwargs_for_generation",
    gives=PAST,
    where=since(None, "4.42") | since("4.44"),
)
def own_update(rank: Rank) -> Any:
    def update(self: Any, outputs: Any, model_kwargs: Any) -> Any:
        past = self._extract_past_from_model_output(outputs, standardize_cache_format=False)
        return {**model_kwargs, "past_key_values": past}

    model = own_llama(_update_model_kwargs_for_generation=update)
    first, second, third = model._update_model_kwargs_for_generation(outputs(), {})[
        "past_key_values"
    ]
    return first, second, third


@examples.of(
    "def PreTrainedModel.forward() without cache_position",
    "def PreTrainedModel.forward() without cache",
)
def forward_of_2023(rank: Rank) -> Any:
    def forward(
        self: Any,
        input_ids: Any = None,
        attention_mask: Any = None,
        position_ids: Any = None,
        past_key_values: Any = None,
        inputs_embeds: Any = None,
        use_cache: Any = None,
        output_attentions: Any = None,
        output_hidden_states: Any = None,
        return_dict: Any = None,
    ) -> Any:
        given = (input_ids, attention_mask, position_ids, past_key_values)
        return super(type(self), self).forward(*given, use_cache=use_cache)

    options = {"max_new_tokens": 3, "use_cache": True, "pad_token_id": 0}
    got = own_llama(forward=forward).generate(language.tokens(), **options)
    return got.equal(language.llama().eval().generate(language.tokens(), **options))


@examples.of("GenerationConfig._eos_token_tensor", gives=[0.0, -float("inf")])
def own_generation_loop(rank: Rank) -> Any:
    from transformers import GenerationConfig, LogitsProcessorList, MinLengthLogitsProcessor

    config = GenerationConfig(eos_token_id=1)
    is_by_tensor = since("4.43").covers_installed()  # as `_get_logits_processor` reads it
    ends = config._eos_token_tensor if is_by_tensor else config.eos_token_id
    processors = LogitsProcessorList([MinLengthLogitsProcessor(5, ends)])
    return processors(torch.ones(1, 1), torch.zeros(1, 2))[0].tolist()


def warped(rank: Rank) -> Any:
    from transformers import GenerationConfig

    config = GenerationConfig(do_sample=True, temperature=0.5)
    return language.llama()._get_logits_warper(config)(None, torch.ones(1, 1)).item()


WARPER = [
    "GenerationMixin._get_logits_warper() without device",
    "PreTrainedModel._get_logits_warper",
]
add("warper", WARPER, lambda rank: warped(rank), gives=2, where=since(None, "4.45"))
add("no_warper", WARPER, lambda rank: warped(rank), where=since("4.45"), is_refused=True)


@examples.of(
    WARPER[0],
    "def GenerationMixin._update_model_kwargs_for_generation",
    "GenerationMixin._extract_past_from_model_output(standardize_cache_format=)",
    gives=(2, PAST),
    where=since("4.42", "4.44"),
)
def own_loop_with_a_named_cache(rank: Rank) -> Any:
    return warped(rank), own_update(rank)

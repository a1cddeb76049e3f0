"""Tiny random models, built alike on every release."""

from __future__ import annotations

from typing import Any

import torch

VOCABULARY = 32
SIZES = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}


def llama(layers: int = 1) -> Any:
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    options = {"vocab_size": VOCABULARY, "initializer_range": 0.3, "use_cache": False}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=layers, **options, **SIZES))


def tokens() -> torch.Tensor:
    return torch.randint(3, VOCABULARY, (2, 6), generator=torch.Generator().manual_seed(0))


def tokenizer(pad: str, **options: Any) -> Any:
    """Its words are <p>, <e>, a, b, ... from 0, and <e> ends a text."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: at for at, word in enumerate(["<p>", "<e>", *"abcdef"])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="a"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    options["model_input_names"] = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=words, eos_token="<e>", pad_token=pad, **options
    )

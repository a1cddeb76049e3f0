"""A tiny model of any class, and rows that it can be trained on."""

from __future__ import annotations

import inspect
from typing import Any

import torch
import transformers

from trainfix.repros.kit.reproducer import CannotRun

ROWS, LENGTH, WORDS, MOST_WEIGHTS = 2, 8, 64, 3_000_000
# By the end of an option's name.
_SIZES = {
    ("vocab_size",): WORDS,
    ("hidden_size", "d_model", "n_embd", "embed_dim", "embedding_size", "emb_dim"): 32,
    ("intermediate_size", "ffn_dim", "d_ff", "d_inner", "ff_dim"): 32,
    ("num_hidden_layers", "n_layer", "n_layers", "num_layers", "coder_layers"): 2,
    ("attention_heads", "n_head", "n_heads", "num_heads", "num_key_value_heads"): 2,
    ("head_dim", "d_kv", "d_head"): 16,
    ("num_experts", "num_local_experts"): 2,
    ("num_experts_per_tok",): 1,
}
_TOKENS = {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 1}


def model_of(name: str) -> Any:
    kind = getattr(transformers, name)
    config = _shrunk(kind.config_class)
    with torch.device("meta"):
        if kind(config).num_parameters() > MOST_WEIGHTS:
            raise CannotRun("its configuration does not shrink")
    torch.manual_seed(0)
    model = kind(config)
    model.config.use_cache = False  # as Trainer does: shrunk, Dory's layers share a cache slot
    for part in model.modules():
        if isinstance(part, torch.nn.Dropout):
            part.p = 0.0
    return model


def _shrunk(kind: Any) -> Any:
    usual = kind().to_dict()
    options: dict[str, float] = {}
    for option in inspect.signature(kind).parameters:
        value = usual.get(option)
        size = next((size for ends, size in _SIZES.items() if option.endswith(ends)), None)
        if type(value) is int and size:
            options[option] = size
        elif type(value) is float and ("drop" in option or "jitter" in option):
            options[option] = 0.0
    return kind(**options, **_TOKENS)


def rows_of(name: str) -> list[dict[str, torch.Tensor]]:
    """Each has as many labels, so that the step's loss is the plain mean of theirs."""
    seeded = torch.Generator().manual_seed(0)
    rows = []
    for number, tokens in enumerate(torch.randint(3, WORDS, (ROWS, LENGTH), generator=seeded)):
        tokens[-1] = _TOKENS["eos_token_id"]
        labels = {"labels": tokens.index_fill(0, torch.tensor(0), -100)}
        if name.endswith("SequenceClassification"):
            labels = {"labels": torch.tensor(number)}
        elif name.endswith("TokenClassification"):
            labels = {"labels": tokens % 2}
        elif name.endswith("QuestionAnswering"):
            labels = {"start_positions": torch.tensor(number), "end_positions": torch.tensor(4)}
        rows.append({"input_ids": tokens, "attention_mask": torch.ones_like(tokens), **labels})
    return rows

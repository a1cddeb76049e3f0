"""Tiny models, their rows, and their loss in plain PyTorch."""

from __future__ import annotations

from typing import Any, Dict, Sequence

import torch
import transformers
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from tools.grid.trainer.setups import Setup

Tensors = Dict[str, torch.Tensor]
IGNORED, PAD, IMAGE, FIRST_WORD, VOCABULARY = -100, 0, 1, 2, 48
CAUSAL = ("llama", "gpt2", "llava")
_SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 8,
    "intermediate_size": 8,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.2,
}
_LORA_TARGETS = {"gpt2": "c_attn", "t5": "v", "classifier": "value"}


def _llama() -> Any:
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**_SIZES))


def _gpt2() -> Any:
    sizes = {"vocab_size": VOCABULARY, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    config = transformers.GPT2Config(initializer_range=0.2, **sizes, **dropouts)
    return transformers.GPT2LMHeadModel(config)


def _t5() -> Any:
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = transformers.T5Config(vocab_size=VOCABULARY, dropout_rate=0.0, **sizes)
    return transformers.T5ForConditionalGeneration(config)


def _classifier() -> Any:
    dropouts = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.0)
    config = transformers.BertConfig(num_labels=3, **_SIZES, **dropouts)
    return transformers.BertForSequenceClassification(config)


def _llava() -> Any:
    """An image is one patch, so that it takes one token on every release."""
    sizes = {key: size for key, size in _SIZES.items() if key != "vocab_size"}
    config = transformers.LlavaConfig(
        vision_config={
            "model_type": "clip_vision_model",
            "image_size": 2,
            "patch_size": 2,
            **sizes,
        },
        text_config={"model_type": "llama", **_SIZES},
        image_token_index=IMAGE,
        vision_feature_layer=-1,
        image_seq_length=1,
        pad_token_id=PAD,
    )
    model = transformers.LlavaForConditionalGeneration(config)
    for name, weight in model.named_parameters():
        weight.requires_grad_("vision_tower" not in name)
    return model


MODELS = {"llama": _llama, "gpt2": _gpt2, "t5": _t5, "classifier": _classifier, "llava": _llava}


def model_of(setup: Setup) -> Any:
    torch.manual_seed(0)
    model = MODELS[setup.head]()
    if not setup.lora:
        return model
    import peft

    target = _LORA_TARGETS.get(setup.head, "v_proj")
    config = peft.LoraConfig(
        r=2,
        target_modules=rf"(?!.*vision_tower).*\.{target}",
        task_type={"t5": "SEQ_2_SEQ_LM", "classifier": "SEQ_CLS"}.get(setup.head, "CAUSAL_LM"),
        init_lora_weights=False,
    )
    return peft.get_peft_model(model, config)


def rows_of(setup: Setup) -> list[Tensors]:
    count = setup.batches * setup.batch * setup.ranks
    is_last_batch_short = setup.last_window == "short" and setup.batch > setup.ranks
    generator = torch.Generator().manual_seed(0)
    return [_row(setup, number, generator) for number in range(count - is_last_batch_short)]


def number_of(tokens: torch.Tensor) -> int:
    return int(tokens[0]) - FIRST_WORD


def _row(setup: Setup, number: int, generator: torch.Generator) -> Tensors:
    length = 7 if setup.rows == "even" else 4 + 5 * number % 7
    tokens = torch.randint(FIRST_WORD, VOCABULARY, (length,), generator=generator)
    tokens[0] = FIRST_WORD + number
    row = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens.clone()}
    if setup.rows != "unmasked":
        row["labels"][:2] = IGNORED
    if setup.head == "llava":
        tokens[1], row["labels"][1] = IMAGE, IGNORED
        row["pixel_values"] = torch.randn(3, 2, 2, generator=generator)
    elif setup.head == "t5":
        row.update(labels=tokens.flip(0)[1:], decoder_input_ids=tokens.flip(0)[:-1])
    elif setup.head == "classifier":
        row["labels"] = tokens[-1] % 3
    return row


def collate(rows: Sequence[Tensors]) -> Tensors:
    def join(name: str) -> torch.Tensor:
        parts = [row[name] for row in rows]
        filling = IGNORED if name == "labels" else PAD
        return pad_sequence(parts, True, filling) if parts[0].dim() == 1 else torch.stack(parts)

    return {name: join(name) for name in rows[0]}


def logits_of(model: Any, batch: Tensors) -> Any:
    return model(**{name: tensor for name, tensor in batch.items() if name != "labels"}).logits


def loss_of(setup: Setup, logits: Any, labels: Any, reduction: str = "mean") -> Any:
    if setup.head in CAUSAL:
        logits, labels = logits[:, :-1], labels[:, 1:]
    smoothing = 0.1 if setup.loss == "smoothed" else 0.0
    scores = logits.flatten(0, -2)
    return cross_entropy(scores, labels.flatten(), reduction=reduction, label_smoothing=smoothing)

"""Tiny Hugging Face models, alike on every release, with their rows and their loss written out."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable, Dict, Sequence

import torch
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence

from trainfix.repros.jobs.job import Job

Row = Dict[str, Any]  # or a batch of them
Loss = Callable[[Any, Row], torch.Tensor]  # of a model, on a batch
IGNORED, PAD, EOS, IMAGE, FIRST_WORD, VOCABULARY = -100, 0, 1, 2, 3, 32
LENGTH, SMOOTHING = 8, 0.1
SIZES = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "initializer_range": 0.3,
}
TEXT = {"vocab_size": VOCABULARY, **SIZES}
CAUSAL = ("llama", "gpt2", "llava")


def build(name: str, **options: Any) -> Any:
    """The model of that class, from a seed and a config with these options."""
    import transformers

    kind = getattr(transformers, name)
    torch.manual_seed(0)
    return kind(kind.config_class(**options))


def decoder(name: str, **options: Any) -> Any:
    """Of a class that is configured as Llama is."""
    return build(name, **{**TEXT, "num_key_value_heads": 2, "use_cache": False, **options})


def llama(layers: int = 1) -> Any:
    """From transformers 4.46 its loss is divided by the tokens of all micro-batches."""
    return decoder("LlamaForCausalLM", num_hidden_layers=layers)


def gpt2(dropout: float = 0.0) -> Any:
    """Until transformers 4.49 its loss is the mean over one micro-batch."""
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": VOCABULARY, "n_positions": 16, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return build("GPT2LMHeadModel", initializer_range=0.2, **sizes, **dropouts)


def t5() -> Any:
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    options = {"vocab_size": VOCABULARY, "dropout_rate": 0.0, "decoder_start_token_id": PAD}
    return build("T5ForConditionalGeneration", **options, **sizes)


def bert(head: str = "SequenceClassification", num_labels: int = 3) -> Any:
    dropouts = dict.fromkeys(("hidden_dropout_prob", "attention_probs_dropout_prob"), 0.0)
    return build(f"BertFor{head}", num_labels=num_labels, **TEXT, **dropouts)


def llava() -> Any:
    """An image is one patch, so that it takes one token on every release."""
    model = build(
        "LlavaForConditionalGeneration",
        vision_config={
            "model_type": "clip_vision_model",
            "image_size": 2,
            "patch_size": 2,
            **SIZES,
        },
        text_config={"model_type": "llama", **TEXT},
        image_token_index=IMAGE,
        vision_feature_layer=-1,
        image_seq_length=1,
        pad_token_id=PAD,
    )
    for name, weight in model.named_parameters():
        weight.requires_grad_("vision_tower" not in name)
    return model


# How to build each, and LoRA's task and target there.
ARCHITECTURES: dict[str, tuple[Callable[[], Any], str | None, str]] = {
    "llama": (llama, "CAUSAL_LM", "v_proj"),
    "gpt2": (gpt2, "CAUSAL_LM", "c_attn"),
    "t5": (t5, "SEQ_2_SEQ_LM", "v"),
    "classifier": (bert, "SEQ_CLS", "value"),
    "masked": (partial(bert, "MaskedLM"), None, "value"),
    "llava": (llava, "CAUSAL_LM", "v_proj"),
}


def model_of(job: Job) -> Any:
    make, task, target = ARCHITECTURES[job.model]
    if not job.lora:
        return make()
    import peft

    targets = rf"(?!.*vision_tower).*\.{target}"
    config = peft.LoraConfig(r=2, target_modules=targets, task_type=task, init_lora_weights=False)
    return peft.get_peft_model(make(), config)


def tokens(rows: int = 2, length: int = 6) -> torch.Tensor:
    seeded = torch.Generator().manual_seed(0)
    return torch.randint(FIRST_WORD, VOCABULARY, (rows, length), generator=seeded)


def texts(labelled: Sequence[int]) -> list[Row]:
    """Rows of one length. Each has labels for that many of its last tokens."""
    rows = [{"input_ids": ids, "labels": ids.clone()} for ids in tokens(len(labelled), LENGTH)]
    for row, count in zip(rows, labelled):
        row["labels"][: LENGTH - count] = IGNORED
    return rows


def rows_of(job: Job, count: int) -> list[Row]:
    return [_row(job, number, ids) for number, ids in enumerate(tokens(count, 10))]


def _row(job: Job, number: int, ids: torch.Tensor) -> Row:
    ids = ids[: 7 if job.rows == "even" else 4 + 5 * number % 7]
    row = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "labels": ids.clone()}
    if job.rows != "unmasked":
        row["labels"][:2] = IGNORED
    if job.model == "llava":
        ids[1], row["labels"][1] = IMAGE, IGNORED
        row["pixel_values"] = torch.randn(3, 2, 2, generator=torch.Generator().manual_seed(number))
    elif job.model == "t5":
        row.update(labels=ids.flip(0)[1:], decoder_input_ids=ids.flip(0)[:-1])
    elif job.model == "classifier":
        row["labels"] = ids[-1] % 3
    return row


def collate(rows: Sequence[Row]) -> Row:
    def join(name: str) -> torch.Tensor:
        parts = [row[name] for row in rows]
        filling = IGNORED if name == "labels" else PAD
        return pad_sequence(parts, True, filling) if parts[0].dim() == 1 else torch.stack(parts)

    return {name: join(name) for name in rows[0]}


def tokenizer(pad: str = "<p>", words: Sequence[str] = "abcdef", **options: Any) -> Any:
    """Its tokens are <p>, <e> and then the words. <e> ends a text."""
    import tokenizers
    from transformers import PreTrainedTokenizerFast

    ids = {word: at for at, word in enumerate(["<p>", "<e>", *words])}
    splitter = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token=words[0]))
    splitter.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    options["model_input_names"] = ["input_ids", "attention_mask"]
    return PreTrainedTokenizerFast(
        tokenizer_object=splitter, eos_token="<e>", pad_token=pad, **options
    )


def token_loss(logits: Any, labels: Any, shifts: bool = True, **options: Any) -> torch.Tensor:
    """options: those of `cross_entropy`."""
    if shifts:
        logits, labels = logits[:, :-1], labels[:, 1:]
    return cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), **options)


def batch_loss(model: Any, batch: Row, **options: Any) -> torch.Tensor:
    """From the model's logits, and not from its own loss. options: those of `token_loss`."""
    inputs = {name: part for name, part in batch.items() if name != "labels"}
    return token_loss(model(**inputs).logits, batch["labels"], **options)


def scoring_of(job: Job) -> dict[str, Any]:
    """The options of `token_loss` for this job."""
    smoothing = SMOOTHING if job.loss == "smoothed" else 0.0
    return {"shifts": job.model in CAUSAL, "label_smoothing": smoothing}

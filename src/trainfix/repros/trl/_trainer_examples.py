"""Examples for the rows of the trainers' keywords and attributes."""

from __future__ import annotations

import dataclasses
import itertools
from typing import Any

from trainfix.patches.trl._places import before, since
from trainfix.patches.trl._trainer_rows import (
    COLLATOR_OPTIONS,
    DPO_ATTRIBUTES,
    DPO_OPTIONS,
    TOKENIZER_DROPPED,
)
from trainfix.repros._imports import imported
from trainfix.repros.jobs import trainer as hf
from trainfix.repros.jobs import trl as driver
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl._programs import (
    HAS_CONFIGS,
    add,
    config,
    examples,
    plain,
    tokenizer,
    tokens_of,
    trainer,
)


def keys(method: str, *names: str) -> list[str]:
    return [f"{method}Trainer({name}=)" for name in names]


def has_the_tokenizer(case: tuple[str, str], rank: Rank) -> Any:
    (method, keyword), own = case, tokenizer()
    return trainer(rank, method, **{keyword: own}).processing_class is own


_AROUND_0_12 = releases("trl", since="0.8.6", fixed="0.13")
for _method in TOKENIZER_DROPPED:
    for _name, _where in (("tokenizer", since("0.8.6")), ("processing_class", _AROUND_0_12)):
        add(has_the_tokenizer, (_method, _name), *keys(_method, _name), where=_where)
add(has_the_tokenizer, ("GRPO", "tokenizer"), *keys("GRPO", "tokenizer"), where=since("0.14"))


# These columns would win over `body` from 0.15, and EOS would be appended.
TEXTS = [{"body": text, "prompt": "f", "completion": " f"} for text in ("a b c d", "e f")]
SFT_KEYS = ["SFTTrainer(args=TrainingArguments)"]


@examples.of(*keys("SFT", "dataset_text_field"), gives=([[2, 3, 4], [6, 7]], 0.25, False))
def text_field(rank: Rank) -> Any:
    args = plain(rank, learning_rate=0.25)
    made = trainer(rank, "SFT", args, TEXTS, dataset_text_field="body", max_seq_length=3)
    return tokens_of(made.train_dataset), made.args.learning_rate, hasattr(args, "max_seq_length")


@examples.of(*keys("SFT", "max_seq_length"), gives=[[7, 2, 3], [7, 6, 7]])
def formatting_a_batch(rank: Rank) -> Any:
    def formatted(batch: Any) -> list[str]:
        return [f"f {text}" for text in batch["body"]]

    made = trainer(rank, "SFT", plain(rank), TEXTS, formatting_func=formatted, max_seq_length=3)
    return tokens_of(made.train_dataset)


@examples.of(*keys("SFT", "packing"), gives=[[2, 3, 4], [5, 1, 2], [3, 4, 5], [1, 2, 3], [4, 5, 1]])
def packing(rank: Rank) -> Any:
    """Three texts that are alike, so that their order does not show."""
    options = {"packing": True, "max_seq_length": 3, "formatting_func": lambda row: row["body"]}
    rows = tokens_of(trainer(rank, "SFT", plain(rank), TEXTS[:1] * 3, **options).train_dataset)
    order = [[2, 3, 4], [5, 1, 2], [3, 4, 5], [1, 2, 3], [4, 5, 1]]
    return sorted(rows, key=order.index)


@examples.of(*keys("SFT", "max_seq_length"), gives=[[7, 2, 3], [7, 6, 7]], where=since("0.15"))
def formatting_a_row(rank: Rank) -> Any:
    options = {"formatting_func": lambda row: f"f {row['body']}", "max_seq_length": 3}
    return tokens_of(trainer(rank, "SFT", plain(rank), TEXTS, **options).train_dataset)


@examples.of(*keys("SFT", "dataset_text_field"), gives=[[-100, 7]] * 2, where=since("0.19"))
def beside_a_newer_option(rank: Rank) -> Any:
    args = config(rank, "SFT", completion_only_loss=True)
    made = trainer(rank, "SFT", args, TEXTS, dataset_text_field="body")
    return driver.batch_of(made)["labels"][:, :2].tolist()


def sft_option(case: tuple[str, Any], rank: Rank) -> Any:
    """With a config, the trainer's `args` is the caller's own."""
    (name, value), args = case, config(rank, "SFT")
    made = trainer(rank, "SFT", args, **{name: value})
    return made.args is args, name in IGNORED or getattr(args, name) == value


IGNORED = {"dataset_batch_size": 7, "num_of_sequences": 7, "chars_per_token": 2.0, "infinite": True}
for _case in {
    "eval_packing": False,
    "dataset_kwargs": {"add_special_tokens": False},
    "dataset_num_proc": 1,
    "neftune_noise_alpha": 5.0,
    "model_init_kwargs": None,
    **IGNORED,
}.items():
    _where = releases("trl", since="0.12", fixed="0.14") | since("1.20")
    add(sft_option, _case, *keys("SFT", _case[0]), gives=(True, True), where=_where)


@examples.of(*keys("SFT", "model_init"), gives=[[2, 3]] * 2)
def no_model_init(rank: Rank) -> Any:
    return tokens_of(trainer(rank, "SFT", model_init=None).train_dataset)


def packed_already(name: str, rank: Rank) -> Any:
    kind = imported("trl.trainer.ConstantLengthDataset")
    is_endless = name == "train_dataset"
    packed = kind(tokenizer(), TEXTS, "body", infinite=is_endless, seq_length=4, shuffle=False)
    made = trainer(rank, "SFT", config(rank, "SFT", max_steps=1), **{name: packed})
    return tokens_of(itertools.islice(getattr(made, name), 2))


for _name in ("train_dataset", "eval_dataset"):
    add(
        packed_already,
        _name,
        *keys("SFT", _name),
        "trl.trainer.ConstantLengthDataset",
        gives=[[2, 3, 4, 5], [1, 6, 7, 1]],
        where=since("0.19"),
    )


def with_own_arguments(method: str, rank: Rank) -> Any:
    from transformers import TrainingArguments

    fields: Any = [("project", str, "mine")]
    kind = dataclasses.make_dataclass("OwnArguments", fields, bases=(TrainingArguments,))
    args = trainer(rank, method, hf.arguments(rank, kind=kind, learning_rate=0.25)).args
    return args.learning_rate, args.project


def with_plain_arguments(method: str, rank: Rank) -> Any:
    own: Any = {"data_collator": list} if method == "Reward" else {}  # or 0.13 needs its config
    args = trainer(rank, method, plain(rank, learning_rate=0.25), **own).args
    return args.learning_rate, args.bf16, args.gradient_checkpointing


_OWN, _PLAIN = (0.25, "mine"), (0.25, False, False)
_SUBCLASS = "SFTTrainer(args=a subclass of TrainingArguments)"
add(with_own_arguments, "SFT", _SUBCLASS, gives=_OWN, where=before("0.15"))
add(with_own_arguments, "DPO", "DPOTrainer(args=TrainingArguments)", gives=_OWN)
add(with_plain_arguments, "SFT", _SUBCLASS, *SFT_KEYS, gives=_PLAIN, where=since("0.15"))
add(with_plain_arguments, "SFT", *SFT_KEYS, gives=_PLAIN, where=before("0.15"))
add(
    with_plain_arguments,
    "Reward",
    "RewardTrainer(args=TrainingArguments)",
    gives=_PLAIN,
    where=since("0.13"),
)


@examples.of(*keys("Reward", "max_length"), gives=1, where=since("0.13"))
def reward_length(rank: Rank) -> Any:
    """The pair that is too long is left out."""
    rows = [{"chosen": chosen, "rejected": "a"} for chosen in ("a b", "a b c d e f a b")]
    made = trainer(rank, "Reward", None, rows, max_length=5)
    return len(made.train_dataset)


@examples.of(
    *keys("DPO", "beta", "loss_type", "max_length"), gives=(0.5, True, 9), where=HAS_CONFIGS
)
def dpo_loss_options(rank: Rank) -> Any:
    made = trainer(rank, "DPO", beta=0.5, loss_type="ipo", max_length=9)
    return made.beta, made.args.loss_type in ("ipo", ["ipo"]), made.args.max_length


@examples.of(*keys("DPO", "beta"), where=HAS_CONFIGS)
def reference_is_a_copy(rank: Rank) -> Any:
    """Of a model that is in no file."""
    made = trainer(rank, "DPO", ref_model=None, beta=0.1)
    pairs = zip(made.model.parameters(), made.ref_model.parameters())
    return all(own is not other and own.equal(other) for own, other in pairs)


def prompt_and_answer(made: Any) -> Any:
    row = made.train_dataset[0]
    suffix = "_ids" if "prompt_ids" in row else "_input_ids"
    return row[f"prompt{suffix}"], row[f"chosen{suffix}"]


@examples.of(
    *keys("DPO", "max_prompt_length", "max_target_length"), gives=([3, 4], [5]), where=since("0.12")
)
def dpo_lengths(rank: Rank) -> Any:
    return prompt_and_answer(trainer(rank, "DPO", max_prompt_length=2, max_target_length=1))


_SHOWN = ("beta", "loss_type", "max_length", "max_prompt_length", "max_target_length")
_REST: dict[str, Any] = {name: unset for name, unset in DPO_OPTIONS.items() if name not in _SHOWN}
_REST.update(label_smoothing=0.25, disable_dropout=False, padding_value=0, is_encoder_decoder=False)


@examples.of(*keys("DPO", *_REST), gives=(0.25, False, 0.5), where=since("0.12"))
def dpo_other_options(rank: Rank) -> Any:
    args = trainer(rank, "DPO", config(rank, "DPO", beta=0.5), **_REST).args
    return args.label_smoothing, args.disable_dropout, args.beta


def tokenizing_collator(name: str, rank: Rank) -> Any:
    return imported("trl.trainer.utils.DPODataCollatorWithPadding")(**{name: 8})


for _name in COLLATOR_OPTIONS:
    _key = f"DPODataCollatorWithPadding({_name}=)"
    add(tokenizing_collator, _name, _key, where=before("0.27"), is_refused=True)


def bare_subclass(**attributes: Any) -> Any:
    """As LLaMA-Factory's, which does not call DPOTrainer's constructor."""
    made: Any = object.__new__(type("Own", (imported("trl.DPOTrainer"),), {}))
    vars(made).update(attributes)
    return made


@examples.of(
    *(f"DPOTrainer.{name}" for name in DPO_ATTRIBUTES),
    gives=["reverse_kl", False, 0.25, False, False, False, False, False],
)
def skipped_constructor(rank: Rank) -> Any:
    import argparse

    made = bare_subclass(args=argparse.Namespace(label_smoothing=0.25))
    return [
        *(made.f_divergence_type, made.reference_free, made.label_smoothing),
        *(made.precompute_ref_log_probs, made.use_weighting),
        *(made._precomputed_train_ref_log_probs, made._precomputed_eval_ref_log_probs),
        made._peft_has_been_casted_to_bf16,
    ]


@examples.of("DPOTrainer.reference_free", gives=0.3133, where=before("0.20"))
def loss_after_a_skipped_constructor(rank: Rank) -> Any:
    """-log sigmoid(1), for a margin of 2 at a beta of 0.5."""
    import argparse

    import torch

    on_cpu = argparse.Namespace(device="cpu")
    made = bare_subclass(beta=0.5, loss_type="sigmoid", accelerator=on_cpu)
    return round(made.dpo_loss(*torch.tensor([[-1.0], [-4.0], [-2.0], [-3.0]]))[0].item(), 4)

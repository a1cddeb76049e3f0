"""Examples for the rows of the configs' fields."""

from __future__ import annotations

from typing import Any

from trainfix.patches.trl._config_rows import DROPPED_FROM_DPO, NEWER_SFT_SWITCHES
from trainfix.patches.trl._length_limits import PROMPT_DROPPED
from trainfix.patches.trl._places import since
from trainfix.repros._imports import imported
from trainfix.repros.kit.reproducer import Rank, releases
from trainfix.repros.trl._programs import HAS_CONFIGS, add, config, examples, tokens_of, trainer
from trainfix.repros.trl._trainer_examples import prompt_and_answer

LONG = [{"text": "a b c d e"}]


@examples.of(
    "SFTConfig(max_seq_length=)", "SFTConfig.max_seq_length", gives=([[2, 3]], 2), where=HAS_CONFIGS
)
def old_length(rank: Rank) -> Any:
    args = config(rank, "SFT", max_seq_length=2, dataset_text_field="text")
    return tokens_of(trainer(rank, "SFT", args, LONG).train_dataset), args.max_seq_length


@examples.of("SFTConfig(max_seq_length=)", gives=[[2, 3], [4, 5], [6, 1]], where=since("0.20"))
def packing_keeps_a_long_text(rank: Rank) -> Any:
    args = config(rank, "SFT", max_seq_length=2, packing=True)
    return tokens_of(trainer(rank, "SFT", args, LONG).train_dataset)


@examples.of(
    "SFTConfig(max_length=)", "SFTConfig.max_length", gives=([[2, 3]], 2), where=HAS_CONFIGS
)
def new_length(rank: Rank) -> Any:
    args = config(rank, "SFT", max_length=2, dataset_text_field="text")
    return tokens_of(trainer(rank, "SFT", args, LONG).train_dataset), args.max_length


def reads_back(case: tuple[str, str, Any], rank: Rank) -> Any:
    """An option that changes nothing: the config is as it would be without it."""
    method, name, value = case
    given, without = config(rank, method, **{name: value}), config(rank, method)
    others = [key for key in without.to_dict() if key not in (name, "logging_dir")]
    differing = [key for key in others if given.to_dict()[key] != without.to_dict()[key]]
    return getattr(given, name) == value, differing


def add_inert(method: str, name: str, value: Any, exists_since: str) -> None:
    key = f"{'GRPO' if name == 'use_liger_loss' else method}Config({name}=)"
    add(reads_back, (method, name, value), key, gives=(True, []), where=since(exists_since))


for _name, _value in (("dataset_batch_size", 7), ("num_of_sequences", 7), ("chars_per_token", 2.0)):
    add_inert("SFT", _name, _value, "0.17")
for _name in NEWER_SFT_SWITCHES:
    add_inert("SFT", _name, False, "0.15")
_OFF: Any = dict.fromkeys(["generate_during_eval", "reference_free", "use_logits_to_keep"], False)
_OFF["label_pad_token_id"] = -100
for _name in DROPPED_FROM_DPO:
    add_inert("DPO", _name, _OFF.get(_name), "0.28")
add_inert("DPO", "is_encoder_decoder", False, "0.14")
add_inert("DPO", "padding_value", None, "0.25")
for _name in ("vllm_device", "vllm_dtype", "vllm_max_model_len"):
    add_inert("GRPO", _name, None, "0.17")


@examples.of("DPOConfig(rpo_alpha=)", gives=0.5, where=since("0.29"), is_refused=True)
def another_loss(rank: Rank) -> Any:
    return config(rank, "DPO", rpo_alpha=0.5).rpo_alpha


@examples.of("SFTConfig(use_liger=)", where=since("0.17"))
def liger(rank: Rank) -> Any:
    return config(rank, "SFT", use_liger=True).use_liger_kernel


@examples.of("GRPOConfig(use_liger_loss=)", where=since("0.27"))
def liger_loss(rank: Rank) -> Any:
    return config(rank, "GRPO", use_liger_loss=True).use_liger_kernel


@examples.of(
    "DPOConfig(max_target_length=)", gives=7, where=releases("trl", since="0.13", fixed="0.28")
)
def target_length(rank: Rank) -> Any:
    return config(rank, "DPO", max_target_length=7).max_completion_length


@examples.of(
    "DPOConfig(max_prompt_length=)",
    "DPOConfig(max_completion_length=)",
    gives=([3, 4], [5]),
    where=since("0.28"),
)
def dpo_limits(rank: Rank) -> Any:
    args = config(rank, "DPO", max_prompt_length=2, max_completion_length=1, max_length=3)
    return prompt_and_answer(trainer(rank, "DPO", args))


def reference_is_a_copy(method: str, rank: Rank) -> Any:
    """Of a model that is in no file."""
    made = trainer(rank, method, config(rank, method, max_prompt_length=3), ref_model=None)
    pairs = zip(made.model.parameters(), made.ref_model.parameters())
    return all(own is not other and own.equal(other) for own, other in pairs)


for _method in ("DPO", "KTO"):
    add(reference_is_a_copy, _method, f"{_method}Config(max_prompt_length=)", where=since("0.28"))


def prompt_limit(case: tuple[str, int], rank: Rank) -> Any:
    """The prompts have three tokens."""
    method, limit = case
    return trainer(
        rank, method, config(rank, method, max_prompt_length=limit)
    ).args.max_prompt_length


for _method in PROMPT_DROPPED.keys() - {"DPO"}:
    _key = f"{_method}Config(max_prompt_length=)"
    add(prompt_limit, (_method, 3), _key, gives=3, where=since("0.26"))
    add(prompt_limit, (_method, 2), _key, gives=2, where=since("0.28"), is_refused=True)


@examples.of(
    "ModelConfig(torch_dtype=)",
    "ModelConfig.torch_dtype",
    gives=["bfloat16"] * 2,
    where=since("0.27"),
)
def old_dtype_alone(rank: Rank) -> Any:
    kind = imported("trl.ModelConfig")
    return [kind(torch_dtype="bfloat16").dtype, kind(dtype="bfloat16").torch_dtype]


@examples.of(
    "ModelConfig(torch_dtype=)",
    "ModelConfig.torch_dtype",
    gives="bfloat16",
    where=releases("trl", since="0.26", fixed="0.27"),
)
def old_dtype(rank: Rank) -> Any:
    return imported("trl.ModelConfig")(torch_dtype="bfloat16").dtype


@examples.of("ModelConfig(dtype=)", "ModelConfig.dtype", gives="bfloat16")
def new_dtype(rank: Rank) -> Any:
    return imported("trl.ModelConfig")(dtype="bfloat16").dtype

"""Rows for the trainers' keywords and attributes."""

from __future__ import annotations

import functools
from typing import Any, Callable, Sequence

from trainfix.core.gate import Gate, releases
from trainfix.patches._changes import ANY, Attribute, Call, Keyword, Row
from trainfix.patches.trl import _sft_texts
from trainfix.patches.trl._into_config import move, own_config
from trainfix.patches.trl._places import before, constructors, since
from trainfix.patches.trl._reference import OlderKeyword

SFT, DPO = constructors("Trainer", "SFT"), constructors("Trainer", "DPO")
DPO_CLASS = "trl.trainer.dpo_trainer:DPOTrainer"

TOKENIZER_DROPPED = {
    "SFT": "0.16",
    "DPO": "0.16",
    "Reward": "0.15",
    "ORPO": "0.15",
    "CPO": "0.14",
    "KTO": "0.14",
}
# Each with the value that stood for "not given".
DPO_OPTIONS: dict[str, object] = {
    "beta": 0.1,
    "label_smoothing": 0,
    "label_pad_token_id": -100,
    "truncation_mode": "keep_end",
    "disable_dropout": True,
    **dict.fromkeys(["generate_during_eval", "precompute_ref_log_probs"], False),
    **dict.fromkeys(["reference_free", "force_use_ref_model"], False),
    **dict.fromkeys(["loss_type", "max_length", "max_prompt_length", "max_target_length"]),
    **dict.fromkeys(["dataset_num_proc", "model_init_kwargs", "ref_model_init_kwargs"]),
    **dict.fromkeys(["model_adapter_name", "ref_adapter_name"]),
}
COLLATOR_OPTIONS = ("tokenizer", "max_length", "max_prompt_length")
_COLLATOR_HOMES = ("trl.trainer.utils", "trl.experimental.utils")
_RENAMED_TOO = {"max_target_length": "max_completion_length"}
# What a subclass lacks if it calls Trainer's constructor in place of DPOTrainer's.
DPO_ATTRIBUTES: dict[str, object] = {
    "f_divergence_type": "reverse_kl",
    "reference_free": False,
    "label_smoothing": 0.0,
    "precompute_ref_log_probs": False,
    "use_weighting": False,
    "_precomputed_train_ref_log_probs": False,
    "_precomputed_eval_ref_log_probs": False,
    "_peft_has_been_casted_to_bf16": False,
}


def _tokenizer_rows(method: str, dropped: str) -> list[Row]:
    of = constructors("Trainer", method)
    old = OlderKeyword(
        "tokenizer", of=of, when=since(dropped), harmless=[None], to="processing_class"
    )
    new = Keyword("processing_class", of=of, when=before("0.12"), harmless=[None], to="tokenizer")
    return [old, new]


def _moved(method: str, name: str, when: Gate, **how: Any) -> Keyword:
    field = _RENAMED_TOO.get(name, name)
    how.setdefault("convert", functools.partial(move, method, field))
    advice = f"Give `{field}` to {method}Config, and that as `args`."
    return OlderKeyword(name, of=constructors("Trainer", method), when=when, advice=advice, **how)


def _plain_arguments(
    method: str,
    when: Gate,
    fails: Callable[[Call, Any], bool],
    errors: Sequence[str],
    raises: type[Exception] = AttributeError,
    spelt: str = "TrainingArguments",
) -> Keyword:
    def convert(call: Call, args: Any) -> None:
        call.set("args", args)
        own_config(method, call)

    row = OlderKeyword(
        "args",
        of=constructors("Trainer", method),
        when=when,
        convert=convert,
        refused=lambda call, args: hasattr(args, "__dataclass_fields__") and fails(call, args),
        raises=raises,
        errors=errors,
        advice=f"Give `args` as a {method}Config.",
    )
    row.key = f"{method}Trainer(args={spelt})"
    return row


def _lacking(*names: str) -> list[str]:
    return [f"Arguments' object has no attribute '{name}'" for name in names]


_SFT_READS = ("packing", "max_seq_length", "dataset_num_proc", "dataset_batch_size")


def _is_not_converted(call: Call, args: Any) -> bool:
    """The trainer goes by the class's name."""
    is_short = any(not hasattr(args, name) and not call.get(name) for name in _SFT_READS)
    return is_short and type(args).__name__ != "TrainingArguments"


def _loses_its_token(call: Call, args: Any) -> bool:
    import trl

    return not isinstance(args, trl.SFTConfig) and not hasattr(args, "push_to_hub_token")


def _from_the_arguments(name: str, off: object) -> property:
    def read(trainer: Any) -> Any:
        value = getattr(getattr(trainer, "args", None), name, None)
        return off if value is None else getattr(value, "value", value)

    return property(read)


ROWS: list[Row] = [
    *(row for pair in TOKENIZER_DROPPED.items() for row in _tokenizer_rows(*pair)),
    # It never took this name, but scripts that were adapted from another trainer's give it.
    Keyword(
        "tokenizer", of=constructors("Trainer", "GRPO"), harmless=[None], to="processing_class"
    ),
    _plain_arguments(
        "SFT",
        releases("trl", since="0.9", fixed="0.15"),
        _is_not_converted,
        _lacking(*_SFT_READS),
        spelt="a subclass of TrainingArguments",
    ),
    _plain_arguments(
        "SFT",
        releases("trl", since="0.15", fixed="0.27") & releases("transformers", since="5.0"),
        _loses_its_token,
        ["KeyError: 'push_to_hub_token'"],
        KeyError,
    ),
    _plain_arguments(
        "DPO",
        since("0.9"),
        lambda call, args: not hasattr(args, "f_divergence_type"),
        _lacking("model_init_kwargs", "padding_value", "pad_token", "ref_model_init_kwargs"),
    ),
    _plain_arguments(
        "Reward",
        since("0.14"),
        lambda call, args: not hasattr(args, "disable_dropout"),
        _lacking("disable_dropout", "model_init_kwargs", "eos_token"),
    ),
    *(
        _moved("SFT", name, since("0.13"), convert=functools.partial(_sft_texts.take_options, name))
        for name in _sft_texts.OPTIONS
    ),
    *(
        Keyword(
            name,
            of=SFT,
            when=since("0.20"),
            convert=functools.partial(_sft_texts.take_as_packed, name),
            refused=_sft_texts.is_packed_already,
            errors=["'ConstantLengthDataset' object has no attribute", "`ConstantLengthDataset`."],
            advice="Give the texts themselves, and `SFTConfig(packing=True)`.",
        )
        for name in ("train_dataset", "eval_dataset")
    ),
    Keyword(
        "model_init",
        of=SFT,
        when=since("0.15"),
        harmless=[None],
        advice="Give `model`. For a search of hyperparameters, use transformers' Trainer.",
    ),
    *(
        _moved("DPO", name, since("0.13"), harmless=[None, unset])
        for name, unset in DPO_OPTIONS.items()
    ),
    # The attention mask hides the padding, and the model's config says what kind it is.
    OlderKeyword("padding_value", of=DPO, when=since("0.13"), harmless=ANY),
    OlderKeyword("is_encoder_decoder", of=DPO, when=since("0.13"), harmless=ANY),
    *(
        Keyword(
            name,
            of=[f"{home}:DPODataCollatorWithPadding.__init__" for home in _COLLATOR_HOMES],
            advice="It now only pads. Give the lengths to DPOConfig, and leave the collator out.",
        )
        for name in COLLATOR_OPTIONS
    ),
    _moved("Reward", "max_length", since("0.14"), harmless=[None]),
    *(
        Attribute(
            f"{DPO_CLASS}.{name}",
            value=_from_the_arguments(name, off),
            advice=f"Set `self.{name} = {off!r}` in the subclass's constructor.",
        )
        for name, off in DPO_ATTRIBUTES.items()
    ),
]

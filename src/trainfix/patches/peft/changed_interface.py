from __future__ import annotations

import functools
from typing import Any

from trainfix.core.declaration import releases
from trainfix.core.gate import Gate
from trainfix.patches._changes import ANY, Call, Keyword, Module, Name, Row, table_of
from trainfix.patches.peft._library import NEWEST
from trainfix.patches.peft.newer_adapter import _may_be_misread

KBIT = "peft.utils.other:prepare_model_for_kbit_training"
# LoraConfig was in the first before 0.6.
LORA_CONFIG = [f"peft.tuners.{module}:LoraConfig.__init__" for module in ("lora.config", "lora")]

# By the release that brought them, each with its values that are off.
NEWER_OPTIONS: dict[str, dict[str, Any]] = {
    "0.6": {"rank_pattern": [None, {}], "alpha_pattern": [None, {}]},
    # `megatron_core` and `qalora_group_size` count only beside an option that is then on.
    "0.7": {"loftq_config": [None, {}], "megatron_config": [None], "megatron_core": ANY},
    "0.8": {"use_rslora": [None, False]},
    "0.9": {"use_dora": [None, False]},
    "0.10": {"layer_replication": [None]},
    "0.14": {"exclude_modules": [None, []], "eva_config": [None], "lora_bias": [False]},
    "0.15": {"corda_config": [None], "trainable_token_indices": [None]},
    "0.16": {"use_qalora": [False], "qalora_group_size": ANY},
    "0.17": {"target_parameters": [None, []]},
    "0.18": {
        "alora_invocation_tokens": [None],
        "arrow_config": [None],
        "ensure_weight_tying": [False],
        "peft_version": ANY,
    },
    "0.19": {"lora_ga_config": [None], "use_bdlora": [None]},
}
# What these modules had, or imported, before the release, and where that is now.
MOVED: dict[str, dict[str, list[str]]] = {
    "0.5": {"peft.utils": ["peft.config:PeftConfig", "peft.config:PromptLearningConfig"]},
    "0.6": {
        "peft.tuners.lora": [
            "peft.config:PeftConfig",
            "peft.utils:PeftType",
            "peft.utils:transpose",
            "peft.utils:ModulesToSaveWrapper",
            "peft.utils:_freeze_adapter",
            "peft.utils:_get_submodules",
            "peft.utils:TRANSFORMERS_MODELS_TO_LORA_TARGET_MODULES_MAPPING",
            "peft.tuners.tuners_utils:BaseTuner",
            "peft.tuners.tuners_utils:BaseTunerLayer",
        ]
    },
    "0.15": {
        "peft.mapping": [
            "peft:get_peft_model",
            "peft:MODEL_TYPE_TO_PEFT_MODEL_MAPPING",
            "peft:PeftModel",
            "peft:PeftModelForCausalLM",
            "peft:LoraConfig",
            "peft.utils:_prepare_prompt_learning_config",
        ],
        "peft.peft_model": ["peft:LoraModel"],
    },
}


def since(release: str) -> Gate:
    return releases("peft", since=release)


def before(release: str) -> Gate:
    return releases("peft", fixed=release)


def _is_unknown(name: str, call: Call, value: object) -> bool:
    """A saved adapter that this release might read differently stays refused."""
    is_doubtful = call.has("peft_type") and _may_be_misread(call.kwargs)
    return not call.takes(name) and not is_doubtful


def _moved(module: str, to: str, release: str) -> Name:
    return Name(f"{module}:{to.partition(':')[2]}", when=since(release), to=to)


ROWS: list[Row] = [
    *(
        Name(f"{module}:prepare_model_for_int8_training", when=since("0.10"), to=KBIT)
        for module in ("peft", "peft.utils", "peft.utils.other")
    ),
    Keyword(
        "gradient_checkpointing_kwargs",
        of=KBIT,
        when=before("0.6"),
        harmless=[None, {}, {"use_reentrant": True}],
        advice="It needs PEFT 0.6.",
    ),
    *(
        Keyword(
            name,
            of=LORA_CONFIG,
            when=before(release),
            harmless=off,
            refused=functools.partial(_is_unknown, name),
            advice=f"It needs PEFT {release}.",
        )
        for release, options in NEWER_OPTIONS.items()
        for name, off in options.items()
    ),
    Keyword(
        "autocast_adapter_dtype",
        of="peft.mapping:get_peft_model",
        when=before("0.12"),
        harmless=[False],
        advice="It needs PEFT 0.12. Cast the trainable weights to float32 yourself.",
    ),
    Keyword(
        "low_cpu_mem_usage",
        of="peft.mapping:get_peft_model",
        when=before("0.14"),
        harmless=[False],
        advice="It needs PEFT 0.14.",
    ),
    # These two went in 0.3.
    Keyword("merge_weights", of=LORA_CONFIG, harmless=[False], advice="Call `merge_adapter()`."),
    Keyword(
        "enable_lora",
        of=LORA_CONFIG,
        harmless=[None],
        advice="Leave it out: an adapter now covers the whole of a fused layer.",
    ),
    *(
        _moved(module, to, release)
        for release, modules in MOVED.items()
        for module, homes in modules.items()
        for to in homes
    ),
    Module("peft.utils.config", when=since("0.7"), to=["peft.config", "peft.utils"]),
    Name(
        "peft.utils:COMMON_LAYERS_PATTERN",
        when=since("0.8"),
        value=["layers", "h", "block", "blocks", "layer"],
        advice="Write the list out.",
    ),
    Name(
        "peft.peft_model:PEFT_TYPE_TO_MODEL_MAPPING",
        when=since("0.19"),
        to="peft:PEFT_TYPE_TO_TUNER_MAPPING",
    ),
    Name(
        "peft.tuners.lora:mark_only_lora_as_trainable",
        to="trainfix.patches.peft._former:mark_only_lora_as_trainable",
        advice="Leave it out: `get_peft_model` freezes the other weights.",
    ),
    Name("peft:LoftQConfig", when=before("0.7"), advice="It needs PEFT 0.7."),
    Name("peft:BoneConfig", when=since("0.19"), advice="Use MissConfig, which took Bone's place."),
]

patch = table_of(
    "peft",
    releases("peft", since="0.5", open_through=NEWEST, untested_since="0"),
    ROWS,
    default_since="0.7.0",
)

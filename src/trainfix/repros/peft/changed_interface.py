"""Programs for another release of PEFT."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import torch

from trainfix.patches._changes.row import resolve
from trainfix.patches.peft.changed_interface import MOVED, NEWER_OPTIONS, patch, since
from trainfix.repros._imports import imported
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.peft import _adapters

examples = Examples(patch)
WEIGHTS = 2 * 2 * 2 * _adapters.WIDTH  # two layers, each with two matrices of rank 2
OFF: dict[str, Any] = {
    **{key: {} for key in ("rank_pattern", "alpha_pattern", "loftq_config")},
    **dict.fromkeys(["use_rslora", "use_dora", "lora_bias", "use_qalora"], False),
    "ensure_weight_tying": False,
    "megatron_core": "megatron.core",
    "qalora_group_size": 16,
}


def add(program: Any, subject: Any, *keys: str, **example: Any) -> None:
    named = functools.update_wrapper(functools.partial(program, subject), program)
    examples.of(*keys, **example)(named)


def with_options(options: dict[str, Any], rank: Rank) -> Any:
    model = _adapters.adapted(**options)
    sizes = [weight.numel() for weight in _adapters.trainable(model).values()]
    return sum(sizes), list(_adapters.scales_of(model).values())


for _options in (*NEWER_OPTIONS.values(), {"merge_weights": 0, "enable_lora": 0}):
    add(
        with_options,
        {name: {**OFF, "merge_weights": False}.get(name) for name in _options},
        *(f"LoraConfig({name}=)" for name in _options),
        gives=(WEIGHTS, [1.0, 1.0]),
    )
add(
    with_options,
    {"use_dora": True},
    "LoraConfig(use_dora=)",
    gives=(WEIGHTS + 2 * _adapters.WIDTH, [1.0, 1.0]),
    is_refused=True,
)


def wrapping_option(name: str, rank: Rank) -> Any:
    import peft

    model = peft.get_peft_model(_adapters.two_layers(), _adapters.config(), **{name: False})
    return sum(weight.numel() for weight in _adapters.trainable(model).values())


for _name in ("autocast_adapter_dtype", "low_cpu_mem_usage"):
    add(wrapping_option, _name, f"get_peft_model({_name}=)", gives=WEIGHTS)


def frozen_in_float32(model: Any) -> Any:
    return {(weight.dtype, weight.requires_grad) for weight in model.parameters()}


def int8_training(dotted: str, rank: Rank) -> Any:
    prepare = imported(dotted)
    return frozen_in_float32(
        prepare(_adapters.two_layers().half(), use_gradient_checkpointing=False)
    )


for _module in ("peft", "peft.utils", "peft.utils.other"):
    _key = f"{_module}.prepare_model_for_int8_training"
    add(int8_training, _key, _key, gives={(torch.float32, False)})


@examples.of(
    "prepare_model_for_kbit_training(gradient_checkpointing_kwargs=)",
    gives={(torch.float32, False)},
)
def checkpointing_options(rank: Rank) -> Any:
    import peft

    model, options = _adapters.two_layers().half(), {"use_reentrant": True}
    return frozen_in_float32(
        peft.prepare_model_for_kbit_training(model, gradient_checkpointing_kwargs=options)
    )


def is_the_same(pair: tuple[str, str], rank: Rank) -> Any:
    return imported(pair[0]) is resolve(pair[1])


for _modules in MOVED.values():
    for _module, _homes in _modules.items():
        for _home in _homes:
            _key = f"{_module}.{_home.partition(':')[2]}"
            add(is_the_same, (_key, _home), _key)


@examples.of("peft.utils.config", gives=("LORA", "CAUSAL_LM", True))
def config_module(rank: Rank) -> Any:
    from peft.utils.config import PeftConfig, PeftType, TaskType

    return PeftType.LORA.value, TaskType.CAUSAL_LM.value, hasattr(PeftConfig, "from_pretrained")


@examples.of("peft.utils.COMMON_LAYERS_PATTERN", gives="layers h block blocks layer")
def layers_pattern(rank: Rank) -> Any:
    return " ".join(imported("peft.utils.COMMON_LAYERS_PATTERN"))


@examples.of("peft.peft_model.PEFT_TYPE_TO_MODEL_MAPPING", gives="LoraModel")
def model_mapping(rank: Rank) -> Any:
    return imported("peft.peft_model.PEFT_TYPE_TO_MODEL_MAPPING")["LORA"].__name__


@examples.of("peft.tuners.lora.mark_only_lora_as_trainable", gives=[2, 4, 3])
def only_lora_trains(rank: Rank) -> Any:
    mark, counts = imported("peft.tuners.lora.mark_only_lora_as_trainable"), []
    for bias in ("none", "all", "lora_only"):
        model = _adapters.adapted(None, "q").requires_grad_(True)
        mark(model, bias)
        counts.append(len(_adapters.trainable(model)))
    return counts


@examples.of("peft.LoftQConfig", gives=4, is_refused=True)
def loftq(rank: Rank) -> Any:
    return imported("peft.LoftQConfig")().loftq_bits


@examples.of("peft.BoneConfig", gives="BONE", where=since("0.14"), is_refused=True)
def bone(rank: Rank) -> Any:
    return imported("peft.BoneConfig")().peft_type.value


repro = examples.reproducer(lambda: importlib.import_module("peft"))

"""What a job lacks, going by its DeepSpeed, accelerate or Trainer configuration.

A setting that is "auto", or that a script may give instead, shows nothing.
"""

from __future__ import annotations

import os
from typing import Any, Callable, Iterable, Iterator, Mapping, Optional, Tuple

from trainfix.audit import parsers, text
from trainfix.core.conditions import Trait
from trainfix.inputs import InputError, label

Fact = Tuple[Trait, Optional[bool]]  # None where the file does not show it
Tell = Callable[[str], None]
_STAGES = {"0": Trait.ZERO0, "1": Trait.ZERO1, "2": Trait.ZERO2, "3": Trait.ZERO3}
_USES_DEEPSPEED: Fact = (Trait.DEEPSPEED, None)  # at a stage that this file does not give
_PRECISIONS = Trait.FP32 | Trait.HALF
_ONLY_IN_CONFIG = Trait.FP32_SUM | Trait.HPZ | Trait.MICS | Trait.WRITER | Trait.MUON
_DEEPSPEED_KEYS = ("zero_optimization", "train_micro_batch_size_per_gpu", "gradient_clipping")
_TRAINER_KEYS = (
    *("output_dir", "per_device_train_batch_size", "deepspeed", "learning_rate"),
    *("num_train_epochs", "gradient_checkpointing", "gradient_accumulation_steps", "bf16", "fp16"),
)


def lacking(paths: Iterable[str], tell: Tell) -> Trait:
    """The files describe one job. Where they disagree, it is taken to have the trait."""
    has = lacks = Trait(0)
    uses_deepspeed = False
    for path in paths:
        try:
            facts = list(_facts(_document(path), path, tell))
        except (TypeError, AttributeError):
            raise InputError(f"{label(path)} has a setting of the wrong type") from None
        uses_deepspeed = uses_deepspeed or _USES_DEEPSPEED in facts
        for trait, is_there in facts:
            if is_there is not None:
                has, lacks = (has | trait, lacks) if is_there else (has, lacks | trait)
    if uses_deepspeed and not has & Trait.DEEPSPEED:
        has |= Trait.DEEPSPEED
    return lacks & ~has


def _document(path: str) -> Mapping[str, Any]:
    if path.endswith(".bin"):
        raise InputError(f"{path} is a pickle, which audit never loads: save args.to_json_string()")
    content, name = text.read(path), label(path)
    opens_as_json = content.lstrip().startswith("{") and not path.endswith((".yml", ".yaml"))
    if opens_as_json or path.endswith(".json"):
        document = parsers.from_json(content, name)
    else:
        document = next(iter(parsers.from_yaml(content, name)), None)
    return document if isinstance(document, dict) else {}


def _facts(config: Mapping[str, Any], path: str, tell: Tell) -> Iterator[Fact]:
    if "log_history" in config:  # its `train_batch_size` would pass for DeepSpeed's
        raise InputError(f"{label(path)} is Trainer's saved state, and no configuration")
    sections = [config.get(key) for key in ("fp16", "bf16", "bfloat16", "optimizer", "scheduler")]
    if {"distributed_type", "compute_environment", "deepspeed_config"} & set(config):
        return _accelerate(config, path, tell)
    if not {"output_dir", "per_device_train_batch_size", "deepspeed"} & set(config) and (
        {"train_batch_size", *_DEEPSPEED_KEYS} & set(config)
        or any(isinstance(section, dict) for section in sections)
    ):
        return _deepspeed(config, path)
    if set(_TRAINER_KEYS) & set(config):
        return _trainer(config, path, tell)
    raise InputError(f"{label(path)} is not a DeepSpeed, accelerate or Trainer configuration")


def _deepspeed(config: Mapping[str, Any], path: str) -> Iterator[Fact]:
    zero = config.get("zero_optimization") or {}
    zero = {"stage": 1} if zero is True else zero  # its oldest form
    yield from _stage(zero.get("stage", 0), path)
    yield Trait.ACCUMULATION, _exceeds(config.get("gradient_accumulation_steps"), 1)
    for key, trait in (("fp16", Trait.FP16), ("bf16", Trait.BF16), ("bfloat16", Trait.BF16)):
        enabled = (config.get(key) or {}).get("enabled")
        yield from _only(trait, _PRECISIONS) if enabled is True else [(trait, _flag(enabled))]
    device = (zero.get("offload_optimizer") or {}).get("device")
    yield Trait.OFFLOAD, bool(zero.get("cpu_offload")) or device not in (None, "none")
    yield Trait.OVERLAP, _flag(zero.get("overlap_comm"))
    yield Trait.FP32_SUM, bool((config.get("data_types") or {}).get("grad_accum_dtype"))
    yield Trait.HPZ, _exceeds(zero.get("zero_hpz_partition_size", 1), 1)
    yield Trait.MICS, _exceeds(zero.get("mics_shard_size", 0), 0)
    yield Trait.WRITER, bool((config.get("checkpoint") or {}).get("writer"))
    yield Trait.MUON, "muon" in (config.get("optimizer") or {}).get("type", "").lower()
    scheduler = (config.get("scheduler") or {}).get("type")
    if scheduler:  # without one, the script may build any of them
        yield Trait.ONE_CYCLE, scheduler == "OneCycle"
        yield Trait.WARMUP, scheduler.startswith("Warmup")


def _accelerate(config: Mapping[str, Any], path: str, tell: Tell) -> Iterator[Fact]:
    kind, plugin = config.get("distributed_type"), config.get("deepspeed_config") or {}
    kind = "NO" if kind is False else str(kind or "").upper()  # YAML reads a bare NO as false
    if kind == "NO":
        yield Trait.RANKS, False
    precision = {"fp16": Trait.FP16, "bf16": Trait.BF16}.get(config.get("mixed_precision", ""))
    yield from _only(precision, _PRECISIONS) if precision else ()
    if plugin.get("deepspeed_config_file"):
        yield from _referred(plugin["deepspeed_config_file"], path, tell)
    elif plugin:
        yield from _stage(plugin.get("zero_stage", "auto"), path)
        yield Trait.ACCUMULATION, _exceeds(plugin.get("gradient_accumulation_steps"), 1)
        yield Trait.OFFLOAD, plugin.get("offload_optimizer_device") not in (None, "none")
        yield _ONLY_IN_CONFIG, False
    elif kind:
        yield _USES_DEEPSPEED if kind == "DEEPSPEED" else (Trait.DEEPSPEED, False)


def _trainer(config: Mapping[str, Any], path: str, tell: Tell) -> Iterator[Fact]:
    yield Trait.ACCUMULATION, _exceeds(config.get("gradient_accumulation_steps"), 1)
    yield Trait.SMOOTHING, _exceeds(config.get("label_smoothing_factor"), 0)
    for key, trait in (("fp16", Trait.FP16), ("bf16", Trait.BF16)):
        yield from _only(trait, _PRECISIONS) if config.get(key) is True else ()
    deepspeed = config.get("deepspeed")  # without it, `accelerate launch` may still use DeepSpeed
    if isinstance(deepspeed, dict):
        yield from _deepspeed(deepspeed, path)
    elif deepspeed:
        yield from _referred(deepspeed, path, tell)


def _referred(name: str, by: str, tell: Tell) -> Iterator[Fact]:
    folder = os.path.dirname(by)
    places = [name, os.path.join(folder, name), os.path.join(folder, os.path.basename(name))]
    path = next(filter(os.path.isfile, places), None)
    if path is None:
        tell(f"trainfix: {label(by)} names {name}, which is not here: give it with --config too")
        yield _USES_DEEPSPEED
    else:
        yield from _deepspeed(_document(path), path)


def _stage(stage: object, path: str) -> Iterable[Fact]:
    if stage == "auto":
        return [_USES_DEEPSPEED]
    if str(stage) not in _STAGES:
        raise InputError(f"{label(path)}: the ZeRO stage is 0, 1, 2 or 3, not {stage!r}")
    return _only(_STAGES[str(stage)], Trait.DEEPSPEED)


def _only(trait: Trait, among: Trait) -> list[Fact]:
    return [(trait, True), (among & ~trait, False)]


def _flag(value: object) -> bool | None:
    return value if isinstance(value, bool) else None


def _exceeds(value: object, limit: int) -> bool | None:
    try:
        return float(str(value)) > limit
    except ValueError:
        return None

"""Lightning 1's bridge from `argparse` to a Trainer or a data module."""

from __future__ import annotations

import argparse
import inspect
from typing import Any, Callable

_WORDS = {
    **dict.fromkeys(("y", "yes", "t", "true", "on", "1"), True),
    **dict.fromkeys(("n", "no", "f", "false", "off", "0"), False),
}


def str_to_bool_or_str(text: str) -> bool | str:
    return _WORDS.get(text.lower(), text)


def str_to_bool(text: str) -> bool:
    if text.lower() not in _WORDS:
        raise ValueError(f"invalid truth value {text}")
    return _WORDS[text.lower()]


def _bool_or_count(text: str) -> bool | int:
    return _WORDS[text.lower()] if text.lower() in _WORDS else int(text)


def _number(text: str) -> float:
    return float(text) if "." in text else int(text)


def _count_or_text(text: str) -> int | str:
    return int(text) if text.lstrip("-").isdigit() else text


_SWITCHES = (str_to_bool, str_to_bool_or_str, _bool_or_count)  # these may stand with no value
_STAGES = ("train", "val", "test", "predict")
# As 1.9 had them: by type, with their defaults.
TRAINER_FLAGS: dict[Callable[[str], object], dict[str, object]] = {
    str_to_bool: {
        **dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), True),
        **dict.fromkeys(("enable_model_summary", "replace_sampler_ddp", "inference_mode"), True),
        **dict.fromkeys(("sync_batchnorm", "detect_anomaly", "move_metrics_to_cpu"), False),
        **dict.fromkeys(("auto_select_gpus", "benchmark")),
    },
    str_to_bool_or_str: {"auto_lr_find": False, "auto_scale_batch_size": False},
    _bool_or_count: {"fast_dev_run": False},
    int: {
        **dict.fromkeys(("num_processes", "ipus", "accumulate_grad_batches")),
        **dict.fromkeys(("max_epochs", "min_epochs", "min_steps")),
        "num_nodes": 1,
        "check_val_every_n_epoch": 1,
        "max_steps": -1,
        "log_every_n_steps": 50,
        "num_sanity_val_steps": 2,
        "reload_dataloaders_every_n_epochs": 0,
    },
    float: {"track_grad_norm": -1},
    _number: {
        **dict.fromkeys(("gradient_clip_val", "val_check_interval")),
        **dict.fromkeys(f"limit_{stage}_batches" for stage in _STAGES),
        "overfit_batches": 0.0,
    },
    _count_or_text: {"gpus": None, "tpu_cores": None, "precision": 32},
    str: {
        **dict.fromkeys(("default_root_dir", "gradient_clip_algorithm", "devices", "max_time")),
        **dict.fromkeys(("accelerator", "strategy", "resume_from_checkpoint", "profiler")),
        **dict.fromkeys(("plugins", "amp_backend", "amp_level")),
        "multiple_trainloader_mode": "max_size_cycle",
    },
}


def _is_trainer(cls: type) -> bool:
    return hasattr(cls, "fit")


def _parameters(cls: Any) -> list[inspect.Parameter]:
    _, *parameters = inspect.signature(cls.__init__).parameters.values()
    return [
        found for found in parameters if found.kind not in (found.VAR_POSITIONAL, found.VAR_KEYWORD)
    ]


def _type_of(annotation: object) -> Callable[[str], object] | None:
    """Only an argument whose annotation admits a plain value gets a flag."""
    admitted = getattr(annotation, "__args__", (annotation,))
    plain = [kind for kind in (str, int, float, bool) if kind in admitted]
    if bool in plain:
        return (
            _bool_or_count if int in plain else str_to_bool_or_str if str in plain else str_to_bool
        )
    return _number if plain == [int, float] else next(iter(plain), None)


def _flags(cls: type) -> dict[str, tuple[Any, object]]:
    """Each with its type and its default."""
    own = {found.name: (_type_of(found.annotation), found.default) for found in _parameters(cls)}
    if _is_trainer(cls):
        base = next(kind for kind in reversed(cls.__mro__) if _is_trainer(kind))
        inherited = {found.name for found in _parameters(base)}
        own = {name: flag for name, flag in own.items() if name not in inherited}
        for kind, defaults in TRAINER_FLAGS.items():
            own.update({name: (kind, default) for name, default in defaults.items()})
    return {name: flag for name, flag in own.items() if flag[0]}


def add_argparse_args(
    cls: type, parent_parser: argparse.ArgumentParser, *, use_argument_group: bool = True
) -> argparse.ArgumentParser:
    parser = parent_parser
    if not use_argument_group:
        parser = argparse.ArgumentParser(parents=[parent_parser], add_help=False)
    group = parser.add_argument_group(cls.__name__) if use_argument_group else parser
    for name, (kind, default) in _flags(cls).items():
        bare: Any = {"nargs": "?", "const": True} if kind in _SWITCHES else {}
        is_required = default is inspect.Parameter.empty
        group.add_argument(f"--{name}", type=kind, default=default, required=is_required, **bare)
    return parser


def parse_argparser(cls: type, arg_parser: Any) -> argparse.Namespace:
    """A switch that stands with no value is on."""
    is_parser = isinstance(arg_parser, argparse.ArgumentParser)
    given = vars(arg_parser.parse_args() if is_parser else arg_parser)
    switches = [name for name, (_, default) in _flags(cls).items() if isinstance(default, bool)]
    bare = {name: True for name in switches if given.get(name, False) is None}
    return argparse.Namespace(**{**given, **bare})


def from_argparse_args(cls: type, args: Any, **kwargs: Any) -> Any:
    given = vars(parse_argparser(cls, args) if isinstance(args, argparse.ArgumentParser) else args)
    names = {*_flags(cls), *(found.name for found in _parameters(cls))}
    options = {name: value for name, value in given.items() if name in names}
    if _is_trainer(cls) and "accelerator" in {found.name for found in _parameters(cls)}:
        options.setdefault("accelerator", None)  # the CPU, unless `gpus` says otherwise
    return cls(**{**options, **kwargs})


add_arguments: Any = classmethod(add_argparse_args)
parse_arguments: Any = classmethod(parse_argparser)
from_arguments: Any = classmethod(from_argparse_args)  # type: ignore[arg-type]

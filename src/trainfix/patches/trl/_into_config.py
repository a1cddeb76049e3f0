"""Put the options that a trainer once took as keywords into its config."""

from __future__ import annotations

import dataclasses
from typing import Any

from trainfix.patches._changes import Call
from trainfix.patches._changes.row import resolve
from trainfix.patches.trl import _length_limits


def own_config(method: str, call: Call) -> Any:
    """Make the call's `args` the method's config, and return that.

    One that is already stays the same object, since the trainers wrote their keywords into it.
    """
    kind, args = resolve(f"trl:{method}Config"), call.get("args")
    if not isinstance(args, kind):
        args = _converted(kind, args or resolve("transformers:TrainingArguments")("tmp_trainer"))
    call.set("args", args)
    return args


def _converted(kind: Any, args: Any) -> Any:
    known = {field.name for field in dataclasses.fields(kind) if field.init}
    given = [field.name for field in dataclasses.fields(args)]
    config = kind(**{name: getattr(args, name) for name in given if name in known})
    for name, value in vars(args).items():  # a subclass's own options
        vars(config).setdefault(name, value)
    return config


def move(method: str, name: str, call: Call, value: Any) -> None:
    config = own_config(method, call)
    if name in config.__dataclass_fields__:
        is_now_a_list = isinstance(value, str) and isinstance(getattr(config, name), list)
        setattr(config, name, [value] if is_now_a_list else value)
    elif name in _length_limits.NAMES:
        _length_limits.record(config, name, value)
    elif name != "force_use_ref_model":  # which is now always so
        call.refuse(f"This release's {method}Config has no `{name}` either. Leave it out.")

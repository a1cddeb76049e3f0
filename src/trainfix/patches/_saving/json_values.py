"""Let a library's own JSON writer take tensors, dtypes and sets, where it would otherwise stop."""

from __future__ import annotations

import enum
import functools
import json
import os
import sys
from collections import abc
from typing import Any

from trainfix.core.declaration import Original, Patch
from trainfix.patches._overrides import override_name
from trainfix.patches._saving.redirect import Redirected

REFUSAL = "is not JSON serializable"
KEY_REFUSAL = "keys must be str, int, float, bool or None"


def allow(patch: Patch, target: str, written_in: str = "") -> None:
    """`target` writes with the `json` of its module, or of `written_in`, and may run twice."""

    @patch.wrap(target, optional=True)
    def write_again(original: Original, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(*args, **kwargs)
        except TypeError as error:
            if REFUSAL not in str(error) and KEY_REFUSAL not in str(error):
                raise
        writers = {
            name: functools.partial(_write, getattr(json, name)) for name in ("dump", "dumps")
        }
        module = sys.modules[written_in or target.partition(":")[0]]
        with override_name(vars(module), "json", Redirected(json, **writers)):
            result = original(*args, **kwargs)
        patch.trigger()
        return result


def _write(write: Original, value: Any, *args: Any, **kwargs: Any) -> Any:
    return write(_converted(value), *args, **kwargs)


def _converted(value: Any) -> Any:
    if isinstance(value, dict):
        return {_converted(key): _converted(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return tuple(map(_converted, value))
    is_plain = value is None or isinstance(value, (str, int, float))
    return value if is_plain else _converted(_plain(value))


def _plain(value: Any) -> Any:
    """Only what keeps its meaning. An arbitrary object's text would not, so it stays refused."""
    import numpy
    import torch

    if isinstance(value, (torch.Tensor, numpy.ndarray, numpy.number, numpy.bool_)):
        return value.tolist()
    if isinstance(value, (torch.dtype, numpy.dtype)):
        return str(value).rpartition(".")[2]  # as transformers writes a model's dtype
    if isinstance(value, (torch.device, os.PathLike)):
        return str(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, abc.Set):
        return sorted(value, key=repr)
    if isinstance(value, abc.Mapping):
        return dict(value)
    if isinstance(value, abc.Sequence) and not isinstance(value, (bytes, bytearray)):
        return list(value)
    if hasattr(value, "to_dict") and hasattr(value, "from_dict") and not isinstance(value, type):
        return value.to_dict()  # a configuration inside another
    return json.JSONEncoder().default(value)

"""Rows that `torch` itself answers, through its `__getattr__`."""

from __future__ import annotations

import contextlib
import sys
import warnings
from typing import Any, Iterator

from trainfix.patches._changes import Module, Name, Row
from trainfix.patches._overrides import override_name
from trainfix.patches.torch._rows import STAND_INS, before, since

SIX, SIX_ADVICE = (
    f"{STAND_INS}.six",
    "Use Python's own `math.inf`, `collections.abc`, `int` and `str`.",
)


class TopModule(Module):
    """torch's warnings of deprecated attributes must still name the code that reads them.

    `torch.compile` reads them all, and hides the warnings that name torch.
    """

    @staticmethod
    @contextlib.contextmanager
    def installed(rows: list[Module], target: str) -> Iterator[None]:
        namespace = vars(sys.modules[target])
        deprecated = namespace.get("_deprecated_attrs", ())

        def __getattr__(name: str) -> Any:
            if name not in deprecated:
                return answer(name)
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                found = answer(name)
            for warning in caught:
                warnings.warn(warning.message, stacklevel=2)
            return found

        with Module.installed(rows, target):
            answer = namespace["__getattr__"]
            with override_name(namespace, "__getattr__", __getattr__):
                yield


ROWS: list[Row] = [
    Name(
        "torch:get_default_device",
        when=before("2.3"),
        to=f"{STAND_INS}.later:get_default_device",
        advice="Use `torch.empty(0).device`.",
    ),
    # Last, so that it is outermost.
    TopModule("torch._six", when=since("2.0"), to=SIX, advice=SIX_ADVICE),
]

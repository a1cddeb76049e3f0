"""`torch._six`, as it was on Python 3."""

import builtins
import collections.abc as container_abcs
import queue
from io import StringIO
from math import inf, nan

__all__ = [
    "PY2",
    "PY3",
    "PY37",
    "StringIO",
    "builtins",
    "container_abcs",
    "inf",
    "int_classes",
    "nan",
    "queue",
    "string_classes",
]

PY2, PY3, PY37 = False, True, True
int_classes, string_classes = int, (str, bytes)

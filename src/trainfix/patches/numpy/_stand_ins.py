"""Functions that NumPy dropped."""

from __future__ import annotations

from typing import Any

import numpy as np


def asscalar(a: Any) -> Any:
    return a.item()


def asfarray(a: Any, dtype: Any = float) -> Any:
    return np.asarray(a, dtype if np.issubdtype(dtype, np.inexact) else float)


def in1d(ar1: Any, ar2: Any, *args: Any, **kwargs: Any) -> Any:
    return np.isin(ar1, ar2, *args, **kwargs).ravel()

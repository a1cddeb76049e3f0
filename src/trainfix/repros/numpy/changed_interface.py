"""Small programs that were written for other releases of NumPy."""

from __future__ import annotations

import math
import warnings
from typing import Any, Callable

import numpy as np

from trainfix.patches.numpy.changed_interface import patch
from trainfix.repros.changes import Examples
from trainfix.repros.kit.reproducer import Rank

examples = Examples(patch)
GRID = [[1, 2], [3, 0]]


def name_of(kind: Any) -> str:
    return str(np.dtype(kind))


def raised_by_a_bad_axis() -> Any:
    try:
        np.sum(GRID, axis=2)
    except IndexError as error:
        return type(error)


# By name: a use of it, and the result.
USES: dict[str, tuple[Callable[[], Any], object]] = {
    "int": (lambda: np.int, int),
    "float": (lambda: np.float, float),
    "complex": (lambda: np.complex, complex),
    "object": (lambda: np.object, object),
    "str": (lambda: np.str, str),
    "unicode": (lambda: np.unicode, str),
    "bool": (lambda: np.array([2, 0]).astype(np.bool).tolist(), [True, False]),
    "long": (lambda: np.array([2.5]).astype(np.long).tolist(), [2]),
    "typeDict": (lambda: np.typeDict["float32"], np.float32),
    "warnings": (lambda: np.warnings, warnings),
    "math": (lambda: np.math.factorial(4), 24),
    "Inf": (lambda: np.Inf, math.inf),
    "Infinity": (lambda: np.Infinity, math.inf),
    "infty": (lambda: np.infty, math.inf),
    "PINF": (lambda: np.PINF, math.inf),
    "NINF": (lambda: np.NINF, -math.inf),
    "NaN": (lambda: np.NaN is np.nan, True),
    "NAN": (lambda: np.NAN is np.nan, True),
    "PZERO": (lambda: str(np.PZERO), "0.0"),
    "NZERO": (lambda: str(np.NZERO), "-0.0"),
    "float_": (lambda: name_of(np.float_), "float64"),
    "complex_": (lambda: name_of(np.complex_), "complex128"),
    "cfloat": (lambda: name_of(np.cfloat), "complex128"),
    "longfloat": (lambda: np.dtype(np.longfloat).char, "g"),
    "string_": (lambda: np.string_("a"), b"a"),
    "unicode_": (lambda: np.unicode_("a"), "a"),
    "bool8": (lambda: np.bool8, np.bool_),
    "int0": (lambda: np.int0, np.intp),
    "uint0": (lambda: np.uint0, np.uintp),
    "product": (lambda: np.product(GRID, axis=0).tolist(), [3, 0]),
    "cumproduct": (lambda: np.cumproduct(GRID).tolist(), [1, 2, 6, 0]),
    "alltrue": (lambda: bool(np.alltrue(GRID)), False),
    "sometrue": (lambda: bool(np.sometrue(GRID)), True),
    "round_": (lambda: float(np.round_(1.26, 1)), 1.3),
    "mat": (lambda: (np.mat(GRID) * np.mat(GRID)).tolist(), [[7, 2], [3, 6]]),
    "sctypes": (lambda: np.sctypes["float"][:2], [np.float16, np.float32]),
    "AxisError": (lambda: np.AxisError, raised_by_a_bad_axis()),
    "ComplexWarning": (lambda: np.ComplexWarning.__name__, "ComplexWarning"),
    "RankWarning": (lambda: np.RankWarning.__name__, "RankWarning"),
    "VisibleDeprecationWarning": (lambda: np.VisibleDeprecationWarning.__base__, UserWarning),
    "trapz": (lambda: float(np.trapz([1, 3], dx=2)), 4),
    "trapezoid": (lambda: float(np.trapezoid([1, 3], dx=2)), 4),
    "row_stack": (lambda: np.row_stack(GRID).tolist(), GRID),
    "concat": (lambda: np.concat(GRID).tolist(), [1, 2, 3, 0]),
    "asscalar": (lambda: repr(np.asscalar(np.array([2]))), "2"),
    "asfarray": (lambda: [np.asfarray(GRID, kind).dtype.char for kind in (int, "f")], ["d", "f"]),
    "in1d": (lambda: np.in1d(GRID, [2, 3], invert=True).tolist(), [True, False, False, True]),
    "lib.pad": (lambda: np.lib.pad([1], 1).tolist(), [0, 1, 0]),
}


def declare(name: str, use: Callable[[], Any], result: object) -> None:
    def program(rank: Rank) -> Any:
        return use()

    program.__name__ = name
    examples.of(f"numpy.{name}", gives=result)(program)


for name, (use, result) in USES.items():
    declare(name, use, result)


@examples.of(
    *(f"numpy.lib.{name}" for name in ("function_base", "type_check", "shape_base", "arraysetops")),
    gives=[np.isin, np.flip, np.expand_dims, np.imag],
)
def modules(rank: Rank) -> Any:
    from numpy.lib.arraysetops import isin
    from numpy.lib.function_base import flip
    from numpy.lib.shape_base import expand_dims
    from numpy.lib.type_check import imag

    return [isin, flip, expand_dims, imag]


repro = examples.reproducer(lambda: None)

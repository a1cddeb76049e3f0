from __future__ import annotations

import math
from functools import partial
from typing import Any

from trainfix.core.declaration import releases
from trainfix.core.gate import Gate
from trainfix.patches._changes import Module, Name, table_of
from trainfix.patches.numpy._library import NEWEST

numpy = partial(releases, "numpy")
STAND_INS = "trainfix.patches.numpy._stand_ins"
PYTHONS = {"int": int, "float": float, "complex": complex, "object": object, "str": str}
CONSTANTS = {"NINF": -math.inf, "PZERO": 0.0, "NZERO": -0.0}
RENAMED_IN_2 = {
    **dict.fromkeys(["Inf", "Infinity", "infty", "PINF"], "inf"),
    **dict.fromkeys(["NaN", "NAN"], "nan"),
    **dict.fromkeys(["complex_", "cfloat"], "complex128"),
    "float_": "float64",
    "longfloat": "longdouble",
    "string_": "bytes_",
    "unicode_": "str_",
    "bool8": "bool_",
    "int0": "intp",
    "uint0": "uintp",
    "product": "prod",
    "cumproduct": "cumprod",
    "alltrue": "all",
    "sometrue": "any",
    "round_": "round",
    "mat": "asmatrix",
    "sctypes": "_core.sctypes",
    **{
        name: f"exceptions.{name}"
        for name in ("AxisError", "ComplexWarning", "RankWarning", "VisibleDeprecationWarning")
    },
}


class Removed(Name):
    """NumPy 2 words the error itself for most of what it dropped."""

    def __init__(self, name: str, when: Gate, **row: Any) -> None:
        super().__init__(f"numpy:{name}", when=when, **row)
        self.errors += (f"`np.{name}` was removed",)


def plain(name: str, when: Gate, value: object) -> Name:
    spelled = value.__name__ if isinstance(value, type) else f"float('{value}')"
    return Removed(name, when, value=value, advice=f"Write `{spelled}`.")


def renamed(name: str, when: Gate, to: str) -> Name:
    return Removed(name, when, to=f"numpy:{to}")


def rewritten(name: str, when: Gate, instead: str) -> Name:
    return Removed(name, when, to=f"{STAND_INS}:{name}", advice=f"Write `{instead}`.")


patch = table_of(
    "numpy",
    numpy(open_through=NEWEST),
    [
        *(plain(name, numpy(since="1.24"), kind) for name, kind in PYTHONS.items()),
        plain("unicode", numpy(since="1.24"), str),
        # 2.0 brought these two names back, for NumPy's own types.
        plain("bool", numpy(since="1.24", fixed="2.0"), bool),
        plain("long", numpy(since="1.24", fixed="2.0"), int),
        renamed("typeDict", numpy(since="1.24"), "sctypeDict"),
        Name("numpy:warnings", when=numpy(since="1.24"), to="warnings"),
        Name("numpy:math", when=numpy(since="2.0"), to="math"),
        *(plain(name, numpy(since="2.0"), value) for name, value in CONSTANTS.items()),
        *(renamed(name, numpy(since="2.0"), to) for name, to in RENAMED_IN_2.items()),
        renamed("trapz", numpy(since="2.4"), "trapezoid"),
        renamed("row_stack", numpy(since="2.5"), "vstack"),
        renamed("trapezoid", numpy(fixed="2.0"), "trapz"),
        renamed("concat", numpy(fixed="2.0"), "concatenate"),
        rewritten("asscalar", numpy(since="1.23"), "array.item()"),
        rewritten("asfarray", numpy(since="2.0"), "np.asarray(values, dtype=float)"),
        rewritten("in1d", numpy(since="2.4"), "np.isin(values, others).ravel()"),
        Name("numpy.lib:pad", when=numpy(since="2.0"), to="numpy:pad"),
        *(
            Module(f"numpy.lib.{name}", when=numpy(since="2.0"), to="numpy")
            for name in ("function_base", "type_check", "shape_base", "arraysetops")
        ),
    ],
    default_since="0.7.0",
    limits="It cannot give an array back a method, such as `ptp`. Each use of an old name takes "
    "some microseconds, so change those that stand in an inner loop.",
)

"""Low-precision tensors to log or to bin, and the float64 NumPy reference for them."""

from __future__ import annotations

from typing import Any, Iterator

from trainfix.repros.kit.reproducer import CannotRun, require

try:
    import numpy
    import torch

    from trainfix.repros.jobs.devices import placed
except ImportError as error:
    raise CannotRun(f"the reproducer needs torch and NumPy: {error}") from error

TYPES = {"bf16": "bfloat16", "fp16": "float16", "fp8": "float8_e4m3fn", "float32": "float32"}


def has(kind: str) -> bool:
    return hasattr(torch, TYPES[kind])


def samples(kind: str) -> Iterator[torch.Tensor]:
    """20,001 values each. bf16 also comes at sizes that fp16 cannot reach."""
    values = torch.randn(20_001, generator=torch.Generator().manual_seed(0))
    values[:3001] = 1  # more of one value than bf16 or fp16 can count
    for scale in (1, 2.0**-30, 2.0**20) if kind == "bf16" else (1,):
        yield placed((values * scale).to(getattr(torch, TYPES[kind])))


def exactly(tensor: torch.Tensor) -> Any:
    return tensor.detach().cpu().double().numpy()


def require_equal(what: str, got: Any, want: Any, tolerance: float = 1e-6) -> None:
    """The tolerance is float32's, relative to the largest value. Pass 0 for counts."""
    got = numpy.ravel(exactly(got) if torch.is_tensor(got) else got).astype("float64")
    want = numpy.ravel(want).astype("float64")
    require(got.shape == want.shape, f"{what}: {got.size} values, where NumPy has {want.size}")
    worst = numpy.nan_to_num(abs(got - want), nan=numpy.inf).argmax()
    close = abs(got[worst] - want[worst]) <= tolerance * abs(want).max()
    require(close, f"{what}: {got[worst]:.6g}, where NumPy has {want[worst]:.6g}")


def require_histogram(what: str, counts: Any, edges: Any, values: Any, bins: int) -> None:
    want_counts, want_edges = numpy.histogram(exactly(values), bins)
    require_equal(f"{what}, a count", counts, want_counts, tolerance=0)
    if edges is not None:
        require_equal(f"{what}, an edge", edges, want_edges)

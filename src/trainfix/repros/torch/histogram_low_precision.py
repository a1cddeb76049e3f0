"""histc, histogram and histogramdd, against float64 NumPy."""

from __future__ import annotations

from functools import partial

import torch

from trainfix.repros._precision import exactly, require_equal, require_histogram, samples
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases

repro = Reproducer()
BINS = 50


def histc(rank: Rank, kind: str) -> None:
    for values in samples(kind):
        require_histogram("histc", torch.histc(values, BINS), None, values, BINS)
        many = torch.cat([values.float()] * 8).to(values.dtype)
        require_histogram("Tensor.histc", many.histc(bins=BINS), None, many, BINS)


def histogram(rank: Rank, kind: str) -> None:
    import numpy

    for values in (sample.cpu() for sample in samples(kind)):  # CUDA has neither operator
        counts, edges = torch.histogram(values, BINS)
        require_histogram("histogram", counts, edges, values, BINS)
        if hasattr(torch, "histogramdd"):
            points = values[1:].view(-1, 2)
            want = numpy.histogramdd(exactly(points), [5, 3])[0]
            require_equal("histogramdd", torch.histogramdd(points, [5, 3])[0], want, tolerance=0)


for kind in ("bf16", "fp16"):
    repro.case(f"histc, {kind}")(partial(histc, kind=kind))
    repro.case(f"histogram and histogramdd, {kind}", when=releases("torch", since="1.10"))(
        partial(histogram, kind=kind)
    )


@repro.case("float32", healthy=True)
def float32(rank: Rank) -> str:
    counts = next(samples("float32")).histc(BINS)
    return repr((counts.dtype, counts.tolist()))

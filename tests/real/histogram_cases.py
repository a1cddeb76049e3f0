"""Run in a stack: every form of the histogram calls, and what float32 callers could notice."""

import itertools
import pickle
import re
import sys
import warnings

import numpy
import torch

from trainfix.repros._precision import exactly, require_equal
from trainfix.repros.kit.reproducer import Reproducer, releases, require

warnings.simplefilter("ignore")
repro = Reproducer()
WITH_HISTOGRAM = releases("torch", since="1.11")
WITH_COMPILE = releases("torch", since="2.0")


def narrow_values(count, seed=0):
    normal = torch.randn(count, generator=torch.Generator().manual_seed(seed))
    return [normal.bfloat16(), (normal * 100).half(), (normal * 1e-20).bfloat16()]


@repro.case("sizes, bins and ranges")
def sizes_bins_and_ranges(rank):
    for count, bins in itertools.product((2, 999, 300_000), (1, 7, 100)):
        for values in narrow_values(count, seed=bins):
            want = numpy.histogram(exactly(values), bins)[0]
            require_equal(f"{count} in {bins}", values.histc(bins), want, tolerance=0)
            want = numpy.histogram(exactly(values), bins, (-1, 2))[0]
            require_equal("a range", torch.histc(input=values, bins=bins, min=-1, max=2), want, 0)


@repro.case("odd inputs")
def odd_inputs(rank):
    values = narrow_values(600_000)[0].view(1000, 600).t()[::2]
    require_equal("strided", values.histc(9), numpy.histogram(exactly(values), 9)[0], 0)
    for constant in (0.0, 3e38):
        require_equal(
            "constant", torch.full([999], constant).bfloat16().histc(4), [0, 0, 999, 0], 0
        )
    require_equal("0-dim", torch.tensor(1.0).bfloat16().histc(1), [1], 0)
    gaps = torch.tensor([float("nan"), float("inf"), 0.5] * 301).bfloat16()
    require_equal("not finite", gaps.histc(2, 0, 1), [0, 301], 0)
    out = torch.zeros(0)
    require(torch.histc(gaps, 2, 0, 1, out=out) is out, "out= is not what is returned")
    require_equal("out=", out, [0, 301], 0)


def is_refused(function, *arguments, **options):
    try:
        function(*arguments, **options)
    except RuntimeError:
        return True
    return False


@repro.case("a range that cannot be split, and an out that cannot hold the counts")
def refusals(rank):
    ones, most = torch.ones(1001).bfloat16(), sys.float_info.max
    for ends in ((-most, most), (0, 5e-324), (1, 1 + 2**-52)):
        require(is_refused(torch.histc, ones, 3, *ends), f"histc splits {ends}")
    require_equal("a wide range", ones.histc(3, -1e300, 1e300), [0, 1001, 0], 0)
    for dtype in (torch.int8, torch.bool, torch.bfloat16):
        out = torch.zeros(3, dtype=dtype)
        require(is_refused(torch.histc, ones, 3, 0, 2, out=out), f"1001 was stored in {dtype}")
    narrow = torch.histc(ones[:200], 3, 0, 2, out=torch.zeros(3).bfloat16())
    require_equal("counts that bf16 holds", narrow.float(), [0, 200, 0], 0)
    if hasattr(torch, "histogramdd"):
        for ends in ((-most, most), (-1e39, 1e39), (0, 5e-324)):
            require(is_refused(torch.histogram, ones, 3, range=ends), f"histogram splits {ends}")
            points = ones.view(-1, 1)
            require(is_refused(torch.histogramdd, points, [3], range=ends), f"dd splits {ends}")
        out = (torch.zeros(3, dtype=torch.int8), torch.zeros(4))
        require(is_refused(torch.histogram, ones, 3, out=out), "1001 was stored in int8")


@repro.case("more values than float32 can count", when=WITH_HISTOGRAM)
def beyond_float32(rank):
    count = 2**24 + 3
    require_equal("the count", torch.ones(count, dtype=torch.bfloat16).histc(1), [count], 0)


@repro.case("torch's own errors", when=WITH_HISTOGRAM)
def errors_pass_through(rank):
    def error(values, *arguments):
        try:
            torch.histc(values, *arguments)
        except RuntimeError as raised:
            return re.sub(r"\[.*\]", "", str(raised))

    for values, *arguments in ([torch.ones(3), 0], [torch.ones(3), 2, 1, 0], [torch.ones(3) / 0]):
        want = error(values, *arguments)
        require(want and error(values.bfloat16(), *arguments) == want, f"not torch's own {want}")


@repro.case("weights, edges, density and out", when=WITH_HISTOGRAM)
def histogram_options(rank):
    values, weights = narrow_values(6000)[0], narrow_values(6000, seed=1)[0].abs()
    edges = torch.tensor([-2, 0, 0.5, 4]).bfloat16()
    got = values.histogram(edges, weight=weights, density=True)
    want = numpy.histogram(exactly(values), exactly(edges), weights=exactly(weights), density=True)
    require_equal("density", got.hist, want[0])
    require_equal("edges", got.bin_edges, want[1])
    out = (torch.zeros(0), torch.zeros(0))
    torch.histogram(values, 10, range=(-1, 1), out=out)
    for filled, wanted in zip(out, numpy.histogram(exactly(values), 10, (-1, 1))):
        require_equal("out=", filled, wanted)
    points = values.view(-1, 3)
    for bins, numpy_bins in ((4, 4), ([edges] * 3, [exactly(edges)] * 3)):
        got = torch.histogramdd(points, bins, weight=weights[:2000])
        want = numpy.histogramdd(exactly(points), numpy_bins, weights=exactly(weights[:2000]))
        require_equal("histogramdd", got.hist, want[0])
        require_equal("histogramdd's edges", got.bin_edges[2], want[1][2])


@repro.case("tensors that are binned in pieces", when=WITH_HISTOGRAM)
def in_pieces(rank):
    values = narrow_values(900_000)[0].view(3, 1000, 300).transpose(1, 2)
    weights = narrow_values(900_000, seed=1)[0].abs().view(3, 300, 1000)
    for weight, density in itertools.product((None, weights), (False, True)):
        options = {"density": density, "weights": None if weight is None else exactly(weight)}
        want = numpy.histogram(exactly(values), 17, **options)
        for part, wanted in zip(values.histogram(17, weight=weight, density=density), want):
            require_equal("histogram", part, wanted)
    points = values.permute(1, 2, 0)
    rows = exactly(points).reshape(-1, 3)
    for weight, density in itertools.product((None, weights[0]), (False, True)):
        options = {
            "density": density,
            "weights": None if weight is None else exactly(weight).ravel(),
        }
        got = torch.histogramdd(points, [3, 4, 5], weight=weight, density=density)
        require_equal("histogramdd", got.hist, numpy.histogramdd(rows, [3, 4, 5], **options)[0])


def by_function(values):
    return torch.histc(values, 2, 0, 1) + 1


def by_method(values):
    return values.histc(2, 0, 1) + 1


def by_histogram(values):
    return torch.histogram(values, 2, range=(0.0, 1.0))[0] + 1


@repro.case("float32 callers cannot tell", when=WITH_HISTOGRAM)
def float32_callers(rank):
    import torch.fx

    zeros = torch.zeros(1001)
    tools = [torch.jit.script, torch.fx.symbolic_trace, lambda f: torch.jit.trace(f, zeros)]
    for tool, function in itertools.product(tools, (by_function, by_method, by_histogram)):
        require_equal(f"{tool} of {function}", tool(function)(zeros), [1002, 1], 0)
    for function in (torch.histc, torch.Tensor.histc):
        require(pickle.loads(pickle.dumps(function)) is function, f"pickle changes {function}")
    traced = torch.jit.trace(by_function, zeros.bfloat16())
    require_equal("a bf16 trace, on new data", traced((zeros + 1).bfloat16()), [1, 1002], 0)

    seen = []

    class Watching(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs or {})

    by_function(zeros.as_subclass(Watching))
    by_method(zeros.as_subclass(Watching))
    require({torch.histc, torch.Tensor.histc} <= set(seen), f"__torch_function__ saw {seen}")


@repro.case("torch.compile", when=WITH_COMPILE, seconds=300)
def compiled(rank):
    import torch._dynamo

    for function, dtype in itertools.product((by_function, by_method), ("float32", "bfloat16")):
        torch._dynamo.reset()
        whole = torch.compile(function, backend="aot_eager", fullgraph=True)
        require_equal(dtype, whole(torch.zeros(1001, dtype=getattr(torch, dtype))), [1002, 1], 0)
    for dtype in (torch.float32, torch.bfloat16):
        counts = torch.compile(by_histogram, backend="aot_eager")(torch.zeros(1001, dtype=dtype))
        require_equal("histogram", counts, [1002, 1], 0)

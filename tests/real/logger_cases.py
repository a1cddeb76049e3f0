"""Run in a stack: the loggers' histograms of large tensors, and which runs are said to be wrong."""

import itertools
import json
import math

import numpy
import tensorboardX.summary
import torch
import torch.utils.tensorboard.summary
import wandb

from tools.benchmarks import histogram_memory
from trainfix.repros._precision import exactly
from trainfix.repros.kit.reproducer import Reproducer, releases, require

repro = Reproducer()
BOARDS = (torch.utils.tensorboard.summary, tensorboardX.summary)
COUNTS_IN_BF16 = releases("torch", since="2.3")  # and TensorBoard casts it to fp16


def large(dtype):
    """Multiples of 1/16, which fp16 and bf16 hold alike, not laid out in order."""
    values = torch.randint(-100, 157, (700, 900), generator=torch.Generator().manual_seed(0))
    return (values / 16).to(dtype).t()


@repro.case("both TensorBoards")
def tensorboards(rank):
    options = [(7, None), (100, 9), ([-3, 0, 0.5, 4], None), ("sturges", None)]
    for board, dtype, bins in itertools.product(BOARDS, (torch.bfloat16, torch.half), options):
        values = large(dtype)
        got, want = (board.histogram("x", given, *bins) for given in (values, exactly(values)))
        require(got == want, f"{board.__name__} gives {got}, not {want}")


@repro.case("values that are not finite")
def not_finite(rank):
    values = large(torch.bfloat16).clone()
    values[0, :2] = torch.tensor([math.inf, math.nan])
    for board in BOARDS:
        got, want = (board.histogram("x", given, [0, 1, 2]) for given in (values, exactly(values)))
        require(str(got) == str(want), f"{board.__name__} gives {got}, not {want}")


@repro.case("wandb")
def weights_and_biases(rank):
    for values in (large(torch.bfloat16), large(torch.half)):
        counts, edges = numpy.histogram(exactly(values), 32)
        logged = json.loads(wandb.util.json_dumps_safer_history(values))
        require((logged["values"], logged["bins"]) == (list(counts), list(edges)), f"{logged}")
        twice = wandb.Histogram([values, values], num_bins=32)
        require(twice.histogram == list(2 * counts), f"a list gives {twice.histogram}")


@repro.case("memory")
def memory(rank):
    shares = histogram_memory.shares(30_000_000)
    require(max(shares.values()) < 0.5, f"extra memory, as a share of the input: {shares}")


@repro.case("counts that were exact")
def exact_anyway(rank):
    values = torch.tensor([0.0, 1e-6, 1.0, 3.0, 4.0] * 20)
    for narrow in (values.bfloat16(), values.half()):
        require(narrow.histc(4).tolist() == [40, 20, 0, 40], f"histc gives {narrow.histc(4)}")
        require(narrow.histc(4).dtype == torch.float32, "histc's type depends on the counts")
        require(wandb.Histogram(narrow, num_bins=4).histogram == [40, 20, 0, 40], "wandb miscounts")
        BOARDS[0].histogram("x", narrow, 4)


@repro.case("miscounted by histc, though bf16 holds the count", when=COUNTS_IN_BF16)
def saturated(rank):
    require(torch.ones(512).bfloat16().histc(1).item() == 512, "the count is not exact")


@repro.case("miscounted by TensorBoard", when=COUNTS_IN_BF16)
def flushed_to_zero(rank):
    tiny = torch.tensor([-3e-9, 3e-9]).bfloat16()
    counts = BOARDS[0].histogram("x", tiny, [-1, 0, 1]).value[0].histo.bucket
    require(list(counts)[-2:] == [1, 1], f"the counts are {counts}")


@repro.case("miscounted by wandb")
def coarse_edges(rank):
    values = torch.linspace(0, 1, 3000).half()
    want = numpy.histogram(exactly(values), 30)[0].tolist()
    require(want != numpy.histogram(values.numpy(), 30)[0].tolist(), "fp16 bins these rightly")
    require(wandb.Histogram(values, num_bins=30).histogram == want, "wandb miscounts")

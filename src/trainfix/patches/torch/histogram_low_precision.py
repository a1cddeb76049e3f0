from __future__ import annotations

from typing import Any, Iterator

from trainfix.core.bug import rare
from trainfix.core.declaration import CRASH, SILENT, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches.torch._library import NEWEST

COMPILE_CAME = Edge("2.0.0")  # torch.compile came while builds still said 1.14
BEFORE_COMPILE = releases("torch", fixed=COMPILE_CAME)
WITH_COMPILE = releases("torch", since=COMPILE_CAME)


def miscounts() -> bool:
    import torch

    ones = torch.ones(1001, dtype=torch.bfloat16, device="cpu")  # bf16 cannot hold 1001
    try:
        counts = [torch.histc(ones, 1), torch.histogram(ones, 1)[0]]
    except RuntimeError:
        return True
    return any(count.item() != len(ones) for count in counts)


patch = Patch(
    "torch-histogram-low-precision",
    summary="histc miscounts bf16 and fp16 tensors, and histogram and histogramdd crash on them",
    symptoms=[SILENT, CRASH],
    cause="`histc` counts in the input's own type, where adding 1 has no effect past 256 (bf16) or "
    "2048 (fp16). Before 1.12 (bf16) and 2.2 (fp16) it crashes, as the other two always do.",
    fix="Bins the values in float64. Counts and edges come back as float32, or as float64 for more "
    "than 2**24 values. From torch 2.0 the fix sits in the dispatcher, so no Python name changes "
    "and it also holds under TorchScript and `torch.compile`.",
    affects=releases("torch", since="1.3.1", open_through=NEWEST, untested_since="0"),
    meets=rare("histograms of bf16 or fp16"),
    default_since="0.1.0",
    errors=[
        "\"histogram_cpu\" not implemented for 'BFloat16'",
        "\"histogram_cpu\" not implemented for 'Half'",
        "\"histogramdd\" not implemented for 'BFloat16'",
        "\"histogramdd\" not implemented for 'Half'",
        "\"aminmax_cpu\" not implemented for 'Half'",
        "_th_histc not supported on CPUType for",
    ],
    unpatched="`histc` miscounted a bf16 or fp16 tensor: it bins and counts in that type, whose "
    "counts stop at 256 (bf16) or 2048 (fp16) a thread.",
    limits="`histc` of bf16 or fp16 always returns float32: cast the counts before an operation, "
    "such as `@`, that needs the narrow type. It refuses an `out=` tensor that cannot hold the "
    "counts, and a range that cannot be split into the bins. Apple's MPS, and TorchScript before "
    "torch 2.0, keep the unpatched operators.",
    probe=miscounts,
)


@patch.setup("torch", when=WITH_COMPILE)
def intercept_operators(torch: Any) -> Iterator[None]:
    from trainfix.patches.torch._dispatch import intercepting

    with intercepting(patch.trigger):
        yield


@patch.wrap(
    "torch._inductor.codecache:FxGraphHashDetails.__init__",
    when=releases(
        "torch", since=Edge("2.2.0", "torch._inductor.codecache:FxGraphHashDetails.__init__")
    ),
    optional=True,
)
def keep_compiled_code_apart(
    original: Original, self: Any, gm: Any, *rest: Any, **options: Any
) -> None:
    """The disk cache is shared with unpatched runs, whose code expects counts of another type."""
    original(self, gm, *rest, **options)
    graphs = [module.graph for module in (gm.modules() if gm else ()) if hasattr(module, "graph")]
    if any("hist" in str(node.target) for graph in graphs for node in graph.nodes):
        self.trainfix = patch.id  # every attribute goes into the cache key


def _wrap_name(target: str, since: str) -> None:
    @patch.wrap(target, when=BEFORE_COMPILE & releases("torch", since=since))
    def fix(original: Original, *arguments: Any, **options: Any) -> Any:
        from trainfix.patches.torch._old_names import call

        return call(target, original, patch.trigger, arguments, options)


HISTOGRAM_CAME = Edge("1.10", "torch._torch_docs", text=r"torch\.histogram,")
HISTOGRAMDD_CAME = Edge(
    "1.11", "torch._torch_docs", "torch.functional", text=r"torch\.histogramdd,|def histogramdd"
)
_wrap_name("torch:histc", "0")
_wrap_name("torch:Tensor.histc", "0")
_wrap_name("torch:histogram", HISTOGRAM_CAME)
_wrap_name("torch:Tensor.histogram", HISTOGRAM_CAME)
_wrap_name("torch:histogramdd", HISTOGRAMDD_CAME)


@patch.setup("torch", when=BEFORE_COMPILE)
def keep_names_scriptable(torch: Any) -> Iterator[None]:
    from trainfix.patches.torch._old_names import known_to_torchscript

    with known_to_torchscript():
        yield

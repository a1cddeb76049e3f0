from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._precision import holds_narrow, is_half, is_narrow, is_tensor, widened
from trainfix.patches.wandb._library import NEWEST

patch = Patch(
    "wandb-histogram-low-precision",
    summary="wandb's histograms of bf16, fp16 and fp8 tensors crash or are wrong",
    symptoms=[SILENT, CRASH],
    cause="`wandb.Histogram` and `wandb.log` hand tensors to NumPy, which has no bf16 or fp8 and "
    "computes fp16's bin edges in fp16. Before 0.15.10 `wandb.watch` calls `histc` in the tensor's "
    "own type, which crashes on integers, and on bf16 crashes or stops counting at 256.",
    fix="Widens such tensors to float64, on the host, before they are binned. A large "
    "one is binned from a count of each distinct value, with no copy.",
    limits="These still copy the whole tensor: `wandb.watch` before 0.15.10, a value put in the "
    'summary or the config, and a `num_bins` that names a rule, such as "auto".',
    affects=releases("wandb", since="0.10.0", open_through=NEWEST, untested_since="0"),
    meets=occasional("histograms of bf16, fp16 or fp8"),
    default_since="0.1.0",
    traceback=Traceback(through="wandb/"),
    errors=[
        "\"histogram_cpu\" not implemented for 'BFloat16'",
        "\"histogram_cpu\" not implemented for 'Long'",
        "Got unsupported ScalarType BFloat16",
        "Got unsupported ScalarType Float8",
    ],
    unpatched="wandb's histograms of low-precision tensors had wrong counts.",
    fingerprint=Fingerprint(
        "wandb.util:json_friendly",
        "wandb.sdk.data_types.histogram:Histogram.__init__",
        digests=["004cd2f640a1", "cb141a543802", "d15ae8681f98", "ce37d2d2282e", "a479dabcae49"],
    ),
)

LONGEST_LOGGED_AS_LIST = 32  # wandb.log turns a longer array into a histogram
LOGGED_BINS = 32
HISTC_MISCOUNTS = releases("torch", since=Edge("1.12.0"))
patch.asks(HISTC_MISCOUNTS)


@patch.wrap("wandb:Histogram.__init__")
def widen_sequence(
    original: Original,
    self: Any,
    sequence: Any = None,
    np_histogram: Any = None,
    num_bins: Any = 64,
) -> None:
    if np_histogram or not holds_narrow(sequence):
        original(self, sequence, np_histogram, num_bins)
        return
    import numpy

    from trainfix.patches._repeated import repeated, tally_for

    tallied = tally_for(sequence, num_bins)
    wide = repeated(widened(tallied.values), tallied.repeats) if tallied else widened(sequence)
    original(self, wide, None, num_bins)
    if not is_half(sequence if is_narrow(sequence) else sequence[0]):
        patch.trigger(changed_result=False)
        return
    try:
        with numpy.errstate(all="ignore"):
            counts, edges = numpy.histogram(repeated(*tallied) if tallied else sequence, num_bins)
    except (ValueError, IndexError, TypeError, RuntimeError):
        patch.trigger(changed_result=False)
        return
    if (counts.tolist(), edges.tolist()) != (self.histogram, self.bins):
        patch.trigger(changed_result=counts.tolist() != self.histogram)


@patch.wrap("wandb.util:WandBHistoryJSONEncoder.default")
def bin_logged_tensor(original: Original, self: Any, obj: Any) -> Any:
    if not is_narrow(obj) or obj.numel() <= LONGEST_LOGGED_AS_LIST:
        return original(self, obj)
    import wandb

    return wandb.Histogram(obj.detach(), num_bins=LOGGED_BINS).to_json()


@patch.wrap("wandb.util:json_friendly")
def widen_other_value(original: Original, obj: Any, *rest: Any, **options: Any) -> Any:
    if is_narrow(obj) and obj.dim() and (not is_half(obj) or obj.numel() > LONGEST_LOGGED_AS_LIST):
        patch.trigger(changed_result=False)
        obj = widened(obj)
    return original(obj, *rest, **options)


@patch.wrap(
    "wandb.wandb_torch:TorchHistory.log_tensor_stats",
    when=releases(
        "wandb",
        fixed=Edge(
            "0.15.10",
            "wandb.wandb_torch:TorchHistory.log_tensor_stats",
            "wandb.integration.torch.wandb_torch:TorchHistory.log_tensor_stats",
            text=r"torch\.FloatTensor, torch\.DoubleTensor",
        ),
    ),
)
def widen_watched_tensor(original: Original, self: Any, tensor: Any, name: str) -> Any:
    return original(self, _fit_for_histc(tensor, self._num_bins), name)


def _fit_for_histc(value: Any, bins: int) -> Any:
    if isinstance(value, (list, tuple)):
        return [_fit_for_histc(item, bins) for item in value]
    if not is_tensor(value):
        return value
    if is_narrow(value) and not is_half(value):  # wandb widens fp16 itself
        miscounts = not value.is_cuda and HISTC_MISCOUNTS.covers_installed()
        patch.trigger(changed_result=miscounts and _overflows_a_bin(value, bins))
    elif value.is_floating_point() or (value.is_cuda and str(value.dtype) != "torch.bool"):
        return value
    else:
        patch.trigger(changed_result=False)
    return widened(value)


def _overflows_a_bin(tensor: Any, bins: int) -> bool:
    """Whether some count is one that bf16 cannot hold."""
    if tensor.element_size() != 2 or tensor.is_sparse:
        return False
    wide = tensor.detach().float()
    counts = wide[wide.isfinite()].histc(bins)
    return bool(counts.bfloat16().float().ne(counts).any())

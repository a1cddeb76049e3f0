from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, SILENT, Fingerprint, Original, Patch, releases
from trainfix.core.edges import Edge
from trainfix.patches._precision import is_half, is_narrow
from trainfix.patches.torch._library import NEWEST

TARGET = "torch.utils.tensorboard._convert_np:_prepare_pytorch"
CASTS_BF16_TO_FP16 = releases(
    "torch", since=Edge("2.3.0", "torch.utils.tensorboard._convert_np", text="bfloat16")
)

patch = Patch(
    "torch-tensorboard-low-precision",
    summary="torch.utils.tensorboard logs small bf16 values as 0 and large ones as inf, or crashes",
    symptoms=[SILENT, CRASH],
    cause="Tensors go to NumPy, which has no bf16 or fp8. From torch 2.3 bf16 is first cast to "
    "fp16, whose range is far smaller: 3e-9 becomes 0, and 3e6 becomes inf.",
    fix="Widens bf16, fp16 and fp8 to float32, which holds all their values exactly. A "
    "large tensor's histogram is made from a count of each distinct value, with no copy.",
    affects=releases("torch", since="1.3.1", open_through=NEWEST, untested_since="1.1"),
    meets=occasional("logging bf16 tensors to TensorBoard"),
    traceback=Traceback(through="tensorboard/"),
    default_since="0.1.0",
    errors=["Got unsupported ScalarType BFloat16", "Got unsupported ScalarType Float8"],
    unpatched="TensorBoard got bf16 values cast to fp16: rounded below 6e-5, 0 below 3e-8, and "
    "inf above 65504.",
    limits='A histogram whose `bins` names a rule, such as "auto", copies the whole tensor.',
    fingerprint=Fingerprint(TARGET, digests=["96d2affd178f", "96c1a9136e18", "9e0a90e10609"]),
)
patch.asks(CASTS_BF16_TO_FP16)


@patch.wrap(TARGET)
def widen(original: Original, x: Any) -> Any:
    if not is_narrow(x):
        return original(x)
    wide = x.detach().cpu().float()
    if _crashes_on(x):
        patch.trigger(changed_result=False)
    elif _cast_changes(wide):
        patch.trigger()
    return original(wide)


@patch.wrap("torch.utils.tensorboard.summary:histogram")
def bin_distinct_values(
    original: Original, name: Any, values: Any, bins: Any, *rest: Any, **options: Any
) -> Any:
    if not is_narrow(values) or values.device.type == "meta":
        return original(name, values, bins, *rest, **options)
    from trainfix.patches._repeated import summarize, tally_for

    def histogram(array: Any) -> Any:
        return original(name, array, bins, *rest, **options)

    tallied = tally_for(values, bins)

    def summary_of(tensor: Any) -> Any:
        return summarize(histogram, tensor, tallied.repeats) if tallied else histogram(tensor)

    wide = (tallied.values if tallied else values).detach().cpu().float()
    summary = summary_of(wide)
    if _crashes_on(values):
        patch.trigger(changed_result=False)
    elif _cast_changes(wide):
        cast = wide.half().float()
        overflows = cast.isinf().sum() > wide.isinf().sum()
        patch.trigger(changed_result=overflows or _buckets(summary_of(cast)) != _buckets(summary))
    return summary


def _crashes_on(narrow: Any) -> bool:
    is_bf16 = narrow.element_size() == 2 and not is_half(narrow)
    return not is_half(narrow) and not (is_bf16 and CASTS_BF16_TO_FP16.covers_installed())


def _cast_changes(wide: Any) -> bool:
    return bool((wide.half().float() - wide).abs().gt(0).any())


def _buckets(summary: Any) -> tuple[list[float], list[float]]:
    histogram = summary.value[0].histo
    return list(histogram.bucket), list(histogram.bucket_limit)

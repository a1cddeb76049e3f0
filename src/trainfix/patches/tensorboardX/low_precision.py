from __future__ import annotations

from typing import Any

from trainfix.core.bug import Traceback, occasional
from trainfix.core.declaration import CRASH, Fingerprint, Original, Patch, releases
from trainfix.patches._precision import holds_narrow, is_half, is_narrow, widened
from trainfix.patches.tensorboardX._library import NEWEST

patch = Patch(
    "tensorboardx-low-precision",
    summary="tensorboardX crashes on bf16 and fp8 tensors",
    symptoms=[CRASH],
    cause="Tensors go to NumPy, which has no bf16 or fp8.",
    fix="Widens bf16, fp16 and fp8 to float32, which holds all their values exactly. A "
    "large tensor's histogram is made from a count of each distinct value, with no copy.",
    affects=releases("tensorboardX", since="1.5", open_through=NEWEST, untested_since="0"),
    meets=occasional("logging bf16 or fp8 tensors"),
    default_since="0.1.0",
    traceback=Traceback(through="tensorboardX/"),
    errors=["Got unsupported ScalarType BFloat16", "Got unsupported ScalarType Float8"],
    limits='A histogram whose `bins` names a rule, such as "auto", copies the whole tensor.',
    fingerprint=Fingerprint(
        "tensorboardX.x2num:prepare_pytorch", digests=["e4c802da59bc", "b6a01a3c8c08"]
    ),
)


@patch.wrap("tensorboardX.x2num:make_np")
def widen(original: Original, x: Any, *rest: Any, **options: Any) -> Any:
    if not holds_narrow(x):
        return original(x, *rest, **options)
    if not is_half(x if is_narrow(x) else x[0]):
        patch.trigger()
    return original(x.detach().cpu().float() if is_narrow(x) else widened(x), *rest, **options)


@patch.wrap("tensorboardX.summary:histogram")
def bin_distinct_values(
    original: Original, name: Any, values: Any, bins: Any, *rest: Any, **options: Any
) -> Any:
    def histogram(array: Any) -> Any:
        return original(name, array, bins, *rest, **options)

    if not holds_narrow(values):
        return histogram(values)
    from trainfix.patches._repeated import summarize, tally_for

    tallied = tally_for(values, bins)
    if tallied is None:
        return histogram(values)
    if not is_half(tallied.values):
        patch.trigger()
    return summarize(histogram, *tallied)

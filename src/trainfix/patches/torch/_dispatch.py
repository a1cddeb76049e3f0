"""Reach the histogram operators inside torch's dispatcher, where callers cannot tell.

The kernels go in at the BackendSelect key. It lies below autograd, tensor subclasses and the
tracers, just above the real kernels, and these operators have nothing there to override.
"""

from __future__ import annotations

import contextlib
import functools
from typing import Any, Iterator

import torch

from trainfix.core.declaration import Original
from trainfix.patches._precision import is_narrow
from trainfix.patches.torch import _exact_histogram as exact

KEY = "BackendSelect"
OPERATORS: dict[str, Original] = {
    "histc": exact.histc,
    "histc.out": exact.histc,
    "histogram.bin_ct": exact.histogram,
    "histogram.bin_ct_out": exact.histogram,
    "histogram.bins_tensor": exact.histogram,
    "histogram.bins_tensor_out": exact.histogram,
    "_histogramdd_bin_edges": exact.histogramdd_edges,
    "_histogramdd_from_bin_cts": exact.histogramdd_counts,
    "_histogramdd_from_bin_tensors": exact.histogramdd_counts,
}


@contextlib.contextmanager
def intercepting(trigger: Original) -> Iterator[None]:
    library = torch.library.Library("aten", "IMPL")
    try:
        for name, fix in OPERATORS.items():
            packet, _, overload = name.partition(".")
            op = getattr(getattr(torch.ops.aten, packet), overload or "default")
            library.impl(name, _kernel(op, fix, trigger), KEY)
        # This leans on torch's internals. If they have moved, fail now and not in the user's call.
        torch.zeros(1, dtype=torch.float32, device="cpu").histc(1)
        yield
    finally:
        getattr(library, "_destroy", lambda: None)()  # before 2.2, dropping it is the way
        del library


def _kernel(op: Any, fix: Original, trigger: Original) -> Original:
    def kernel(values: torch.Tensor, *arguments: Any, **options: Any) -> Any:
        lacks_float64 = values.device.type == "mps"
        if not is_narrow(values) or values.layout != torch.strided or lacks_float64:
            return _pass_on(op, values, *arguments, **options)
        outputs = [name for name in ("out", "hist", "bin_edges") if name in options]
        if values.is_meta:  # the compiler is asking for the results' shapes and types
            real = functools.partial(_pass_on, op)
            if outputs:
                return real(values, *arguments, **options)
            return exact.in_count_type(real, values, *arguments, **options)
        out = [options.pop(name) for name in outputs]
        results = fix(values, *arguments, **options)
        if fix is exact.histc:
            histc = functools.partial(_pass_on, torch.ops.aten.histc.default)
            exact.report(
                trigger, lambda values: histc(values, *arguments, **options), values, results
            )
        else:
            trigger(changed_result=False)
        return exact.fill(out[0] if len(out) == 1 else out, results) if out else results

    return kernel


def _pass_on(op: Any, *arguments: Any, **options: Any) -> Any:
    """Go on to the kernel that the dispatcher would have reached without ours."""
    internals = torch._C
    keys = internals._dispatch_keys(arguments[0]) | internals._dispatch_tls_local_include_set()
    keys -= internals._dispatch_tls_local_exclude_set()
    keys &= internals._dispatch_keyset_full_after(getattr(internals.DispatchKey, KEY))
    if hasattr(type(op), "redispatch"):
        return op.redispatch(keys, *arguments, **options)
    keys -= internals.DispatchKeySet(internals.DispatchKey.PythonDispatcher)  # it would start over
    backend = keys.highestPriorityTypeId()
    if not internals._dispatch_has_computed_kernel_for_dispatch_key(op.name(), backend.name):
        raise NotImplementedError(f"Could not run '{op.name()}' on the '{backend.name}' backend")
    return op._op_dk(backend, *arguments, **options)

"""Before torch 2.0 the histogram functions are wrapped by name. This keeps that from showing."""

from __future__ import annotations

import contextlib
import functools
import operator
from typing import Any, Iterator

import torch

from trainfix.core.declaration import Original
from trainfix.patches._precision import is_narrow
from trainfix.patches.torch import _exact_histogram


def call(
    target: str,
    original: Original,
    trigger: Original,
    arguments: tuple[Any, ...],
    options: dict[str, Any],
) -> Any:
    path = target.partition(":")[2]
    overrides: Any = getattr(torch, "overrides", None)
    given = (*arguments, *options.values())
    if overrides and overrides.has_torch_function(given):
        # A subclass compares what it is handed with torch.histc, which is now the wrapper.
        public = operator.attrgetter(path)(torch)
        return overrides.handle_torch_function(public, given, *arguments, **options)
    if not is_narrow(arguments[0] if arguments else options.get("input")):
        return original(*arguments, **options)
    out = options.pop("out", None)
    values, *rest = arguments or [options.pop("input")]
    exact = getattr(_exact_histogram, path.rpartition(".")[2])
    if torch._C._get_tracing_state():
        exact = functools.partial(_exact_histogram.in_count_type, original)
    results = exact(values, *rest, **options)
    if exact is _exact_histogram.histc:
        _exact_histogram.report(
            trigger, lambda source: original(source, *rest, **options), values, results
        )
    else:
        trigger(changed_result=False)
    return results if out is None else _exact_histogram.fill(out, results)


@contextlib.contextmanager
def known_to_torchscript() -> Iterator[None]:
    """TorchScript recognises an operator by the identity of its Python function."""
    table = getattr(torch.jit, "_builtins", torch.jit)._get_builtin_table()
    names = [name for name in ("histc", "histogram", "histogramdd") if hasattr(torch, name)]
    wrappers = {name: getattr(torch, name) for name in names}
    for name, wrapper in wrappers.items():
        table[id(wrapper)] = table[id(wrapper.__wrapped__)] = f"aten::{name}"
    yield
    for wrapper in wrappers.values():
        table.pop(id(wrapper), None)

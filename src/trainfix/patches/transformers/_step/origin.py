"""Tell the libraries' own code from the user's, by the module that it runs in."""

from __future__ import annotations

import functools
from typing import Any

_LIBRARIES = ("transformers", "accelerate", "deepspeed", "peft", "torch", "trl")
_OURS = ("trainfix.core.", "trainfix.patches.", "trainfix.checking.")
_MOST_WRAPPERS = 100


def packages_of(function: Any) -> set[str]:
    """Of it and of all that it wraps, but for trainfix. `__module__` would be a wrapper's copy."""
    found = set()
    for _ in range(_MOST_WRAPPERS):
        if function is None:
            break
        function = getattr(function, "__func__", function)
        body = function.func if isinstance(function, functools.partial) else function
        module = getattr(body, "__globals__", {}).get("__name__", type(body).__module__)
        found.add(package_of(module))
        function = getattr(function, "__wrapped__", None)
    return found - {"", "functools"}


def package_of(module: str) -> str:
    return "" if module.startswith(_OURS) else module.partition(".")[0]


def is_librarys(*functions: Any) -> bool:
    return all(packages_of(function).issubset(_LIBRARIES) for function in functions)


def has_stock_head(model: Any) -> bool:
    """Whether only the libraries' code computes its loss and hands it out."""
    from transformers import PreTrainedModel

    for module in model.modules():
        if not is_librarys(module.forward):
            return False
        if isinstance(module, PreTrainedModel):
            # Not the property, which logs a warning for many a class.
            chosen = vars(module).get("_loss_function"), vars(module).get("loss_function")
            defined = getattr(type(module), "loss_function", None)
            return is_librarys(*chosen, getattr(defined, "fget", defined))
    return False


def has_own_hooks(model: Any) -> bool:
    """On the head or on a wrapper of it, where they can change its loss."""
    from transformers import PreTrainedModel

    for module in model.modules():
        if not is_librarys(*module._forward_hooks.values()):
            return True
        if isinstance(module, PreTrainedModel):
            break
    return False


def is_compiling() -> bool:
    import torch

    is_known = hasattr(torch, "compiler") and hasattr(torch.compiler, "is_compiling")
    return is_known and bool(torch.compiler.is_compiling())


def is_compiled(model: Any, *functions: Any) -> bool:
    modules = list(model.modules())
    calls = [*functions, *(module.forward for module in modules)]
    calls += [vars(module).get("_loss_function") for module in modules]
    if any(hasattr(call, "_torchdynamo_orig_callable") for call in calls):
        return True
    marks = ("_orig_mod", "_compiled_call_impl")
    return any(getattr(module, mark, None) is not None for module in modules for mark in marks)

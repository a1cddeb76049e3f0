"""The names of a model's weights, without the wrappers that come and go around its modules."""

from __future__ import annotations

import re
from typing import Any, Iterable

_INNER = re.compile(r"\b(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_OUTER = re.compile(r"((_orig_mod|module)\.)*")


def weights_by_name(model: Any) -> dict[str, Any]:
    """A tied one under each of its names. Unlike `state_dict`, this runs none of FSDP's hooks."""
    return {
        unwrapped(f"{path}.{name}" if path else name): weight
        for path, module in model.named_modules(remove_duplicate=False)
        for name, weight in module._parameters.items()
        if weight is not None
    }


def unwrapped(name: str) -> str:
    return _INNER.sub("", name)


def outer_prefix(names: Iterable[str]) -> str:
    """What `torch.compile` and the data-parallel wrappers have put before every one of them."""
    prefixes = {name[: _OUTER.match(name).end()] for name in names}  # type: ignore[union-attr]
    return prefixes.pop() if len(prefixes) == 1 else ""


def some_of(names: Iterable[str]) -> str:
    first, *others = sorted(names)
    return f"{first} and {len(others)} more" if others else first

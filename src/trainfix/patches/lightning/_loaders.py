"""What a user's loader is made of."""

from __future__ import annotations

from typing import Any, Iterable


def samplers_of(loader: Any) -> list[Any]:
    """Those that Lightning tells of each epoch."""
    holders = (loader, getattr(loader, "batch_sampler", None))
    found = (getattr(holder, "sampler", None) for holder in holders)
    return [sampler for sampler in found if callable(getattr(sampler, "set_epoch", None))]


def wrapped_by(sampler: Any) -> Any:
    """The user's sampler inside Lightning's `DistributedSamplerWrapper`, or None."""
    return getattr(getattr(sampler, "dataset", None), "_sampler", None)


def any_keeps_its_place(loaders: Iterable[Any]) -> bool:
    """Such a loader may go on where it stopped, and may do so only once."""
    parts = []
    for loader in loaders:
        batches = getattr(loader, "batch_sampler", None)
        samplers = [getattr(holder, "sampler", None) for holder in (loader, batches)]
        parts += [loader, batches, *samplers, *map(wrapped_by, samplers)]
        parts += [getattr(loader, "dataset", None)]
    # A dataset that is a module has this method for its weights.
    return any(hasattr(part, "load_state_dict") and not hasattr(part, "_modules") for part in parts)

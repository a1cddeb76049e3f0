"""What the patches on accelerate's loaders share."""

from __future__ import annotations

from typing import Any

LOADERS = "accelerate.data_loader"


def samplers_of(loader: Any) -> list[Any]:
    """Those under its batch sampler, which may have been given as `sampler`."""
    holders = (getattr(loader, name, None) for name in ("sampler", "batch_sampler"))
    return [getattr(holder, "sampler", None) for holder in holders]


def is_the_scripts(seed: int) -> bool:
    """Torch draws its own from 2**64, and `set_seed` takes none from 2**32 on."""
    return seed < 2**32

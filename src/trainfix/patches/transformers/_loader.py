"""Find the data loader of the `train()` that is going on, and its samplers."""

from __future__ import annotations

from typing import Any, Iterator


def loader_of(trainer: Any) -> Any:
    """4.49 leaves it on the state, and gives the callbacks none."""
    loader = trainer.callback_handler.train_dataloader
    return getattr(trainer.state, "train_dataloader", None) if loader is None else loader


def samplers_of(holder: Any) -> Iterator[Any]:
    """A loader's samplers and batch samplers, however accelerate has wrapped them."""
    for name in ("sampler", "batch_sampler"):
        part = getattr(holder, name, None)
        if part is not None:
            yield part
            yield from samplers_of(part)

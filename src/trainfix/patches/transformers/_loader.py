"""Find the data loader of the `train()` that is going on."""

from __future__ import annotations

from typing import Any


def loader_of(trainer: Any) -> Any:
    """4.49 leaves it on the state, and gives the callbacks none."""
    loader = trainer.callback_handler.train_dataloader
    return getattr(trainer.state, "train_dataloader", None) if loader is None else loader

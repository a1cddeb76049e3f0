"""Whether a loader has started over, where its first batch cannot be held against a saved one."""

from __future__ import annotations

import sys
from typing import Any

from trainfix.patches.lightning import _generators


def starts_over(trainer: Any, trained: int) -> bool:
    """torch's own samplers do, and have the epoch's order again unless they draw it."""
    data, loaders = sys.modules["torch"].utils.data, _generators.loaders_of(trainer)
    kinds = [data.BatchSampler, data.SequentialSampler, data.DistributedSampler]
    if trainer.current_epoch == 0:  # the script's seed gives the first order again, and no other
        kinds.append(data.RandomSampler)
    return trained < trainer.num_training_batches and all(
        getattr(type(loader), "__iter__", None) is data.DataLoader.__iter__
        and all(type(sampler) in kinds for sampler in _generators.samplers_in(loader))
        and not _holds_the_place(loader, trainer, trained)
        for loader in loaders
    )


def _holds_the_place(loader: Any, trainer: Any, trained: int) -> bool:
    """A dataset that shifts its own indices has been told how far the run is, or can ask."""
    size = getattr(loader.batch_sampler, "batch_size", 1)
    batches = (trained, trainer.fit_loop.epoch_loop.batch_progress.current.ready)
    counts = (*batches, trainer.fit_loop.total_batch_idx + 1, trainer.global_step)
    places = {count * rows for count in counts for rows in (1, size, size * trainer.world_size)} - {
        0
    }
    held = [*getattr(loader.dataset, "__dict__", {}).values()]
    held += [
        value[0] for value in held if isinstance(value, (list, range)) and value
    ]  # as in a `Subset`
    return any(value is trainer or (type(value) is int and value in places) for value in held)

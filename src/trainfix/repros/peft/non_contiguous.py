"""Save an adapter whose weights are laid out by column, as a decomposition returns them."""

from __future__ import annotations

from functools import partial

from trainfix.repros import saves, training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer

repro = Reproducer(saves.prepare_peft)


def save(rank: Rank, by_column: bool) -> str:
    model = placed(saves.adapted())
    for weight in model.parameters():
        if weight.requires_grad and by_column:
            weight.data = weight.data.t().contiguous().t()
    model.save_pretrained(str(rank.scratch), safe_serialization=True)
    return saves.require_adapter(rank.scratch, training.weights_of(model))


repro.case("by column")(partial(save, by_column=True))
repro.case("by row", healthy=True)(partial(save, by_column=False))

"""Save a model whose generation settings disagree, and load it again."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from trainfix.repros import saves, training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

REFUSES = releases("transformers", since="4.37")  # earlier ones leave the file out
repro = Reproducer(prepare)


def save(rank: Rank, file: str = "generation_config.json", **settings: Any) -> Any:
    model = placed(language.llama())
    for name, value in settings.items():
        setattr(model.generation_config, name, value)
    model.save_pretrained(rank.scratch)
    digest = saves.require_model(rank.scratch, type(model), training.weights_of(model))
    if not REFUSES.covers_installed():
        return digest
    saved = json.loads((rank.scratch / file).read_bytes())
    require(settings.items() <= saved.items() and "validate" not in saved, f"it saved {saved}")
    return [digest, saved]


repro.case("a temperature without do_sample")(partial(save, temperature=0.9))
repro.case("settings that no load takes")(
    partial(save, file="generation_config.invalid.json", max_new_tokens=-1, early_stopping="no")
)
repro.case("settings that agree", healthy=True)(partial(save, do_sample=True, temperature=0.9))

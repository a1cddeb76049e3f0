"""Save a configuration with a part whose class has no `model_type`, as Florence-2's has."""

from __future__ import annotations

import json
from functools import partial
from typing import Any

from trainfix.repros.jobs.trainer import prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(prepare)


def save(rank: Rank, of_the_class: str) -> Any:
    from transformers import PretrainedConfig

    class Vision(PretrainedConfig):
        model_type = of_the_class

    class Whole(PretrainedConfig):
        model_type = "whole"

        def __init__(self, vision_config: Any = None, **options: Any) -> None:
            self.vision_config = Vision(**vision_config or {})
            super().__init__(**options)

    Whole({"model_type": "davit"}).save_pretrained(rank.scratch)
    loaded = Whole.from_pretrained(rank.scratch).vision_config.model_type
    require(loaded == "davit", f"it loads as {loaded!r}")
    return json.loads((rank.scratch / "config.json").read_bytes())


repro.case("a class with no type")(partial(save, of_the_class=""))
repro.case("a class with its type", healthy=True)(partial(save, of_the_class="davit"))

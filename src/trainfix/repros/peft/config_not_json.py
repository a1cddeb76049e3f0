"""Save an adapter whose configuration came from Hydra and NumPy."""

from __future__ import annotations

import collections
import json
from typing import Any

import numpy

from trainfix.repros import saves, training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(saves.prepare_peft)


def saved_config(rank: Rank, alpha: Any, targets: Any) -> Any:
    model = placed(saves.adapted(lora_alpha=alpha))
    model.peft_config["default"].target_modules = targets
    model.save_pretrained(str(rank.scratch))
    saves.require_adapter(rank.scratch, training.weights_of(model))
    config = json.loads((rank.scratch / "adapter_config.json").read_bytes())
    require(config["lora_alpha"] == 4, f"alpha is {config['lora_alpha']!r}")
    return config


@repro.case("a sequence that is no list, and NumPy's integer")
def foreign(rank: Rank) -> None:
    saved_config(rank, numpy.int64(4), collections.UserList(["q_proj", "v_proj"]))


@repro.case("plain values", healthy=True)
def healthy(rank: Rank) -> Any:
    return saved_config(rank, 4, ["q_proj", "v_proj"])

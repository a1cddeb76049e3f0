"""Load an adapter whose config has the keys that later releases write."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Wrong, releases
from trainfix.repros.peft import _adapters

OFF: dict[str, Any] = {
    "eva_config": None,
    "loftq_config": {},
    "lora_bias": False,
    "megatron_core": "megatron.core",
    "peft_version": "0.18.0",
    "qalora_group_size": 16,
    "use_qalora": False,
}
repro = _adapters.reproducer()


def save_and_load(rank: Rank, **keys: Any) -> str:
    saved, inputs = (
        _adapters.adapted(_adapters.sequence(_adapters.linear), "0"),
        placed(torch.ones(4)),
    )
    with torch.no_grad():
        for weight in _adapters.trainable(saved).values():
            weight.normal_()  # else a fresh adapter would equal it
    _adapters.save(saved, rank, **keys)
    got = {"output": _adapters.load(_adapters.sequence(_adapters.linear), rank)(inputs)}
    training.require_close(got, {"output": saved(inputs)}, 0)
    return training.digest(got)


@repro.case("new options that are off")
def options_off(rank: Rank) -> None:
    save_and_load(rank, **OFF)


@repro.case("what must stay refused", when=releases("peft", since="0.6", fixed="0.14"))
def options_on(rank: Rank) -> None:
    for keys in ({"lora_bias": True}, {"alpha_pattern": {"^0": 2}}, {"init_lora_weights": "olora"}):
        try:
            save_and_load(rank, **{**OFF, **keys})
        except TypeError:
            continue
        raise Wrong(f"it loaded with {keys}")


repro.case("its own adapter", healthy=True)(save_and_load)

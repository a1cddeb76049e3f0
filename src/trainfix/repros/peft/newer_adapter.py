"""Load an adapter whose config has the keys that later releases write."""

from __future__ import annotations

import importlib
import json
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.kit.reproducer import Rank, Reproducer, Wrong, releases

OFF: dict[str, Any] = {
    "eva_config": None,
    "loftq_config": {},
    "lora_bias": False,
    "megatron_core": "megatron.core",
    "peft_version": "0.18.0",
    "qalora_group_size": 16,
    "use_qalora": False,
}
repro = Reproducer(lambda: importlib.import_module("peft"))


def base() -> Any:
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 4))


def save_and_load(rank: Rank, **keys: Any) -> str:
    import peft

    config = peft.LoraConfig(r=2, target_modules=["0"], init_lora_weights=False)
    saved = peft.get_peft_model(base(), config)
    with torch.no_grad():
        for weight in filter(lambda weight: weight.requires_grad, saved.parameters()):
            weight.normal_()  # else a fresh adapter would equal it
    saved.save_pretrained(str(rank.scratch))
    path = rank.scratch / "adapter_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **keys}))
    got = {"output": peft.PeftModel.from_pretrained(base(), str(rank.scratch))(torch.ones(4))}
    training.require_close(got, {"output": saved(torch.ones(4))}, 0)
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

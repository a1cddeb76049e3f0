"""Add an adapter, and compare the model with a plain one that holds the same weights."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.peft import _adapters
from trainfix.repros.peft.import_cache import adapter

repro = _adapters.reproducer()
repro.case("differentiate an adapter")(adapter)


@repro.case("the script has imported it", healthy=True)
def healthy(rank: Rank) -> str:
    import peft

    importlib.import_module("torch.distributed.tensor")
    config = peft.LoraConfig(r=2, target_modules=["v_proj"])
    model = placed(language.llama())
    torch.manual_seed(0)
    return training.digest(peft.get_peft_model(model, config).state_dict())

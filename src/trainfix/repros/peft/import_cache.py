"""Import PEFT, and compare a LoRA model with a plain one that holds the same weights."""

from __future__ import annotations

import importlib

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(lambda: importlib.import_module("peft"))  # the import is what is tested


@repro.case("import, and differentiate an adapter")
def adapter(rank: Rank) -> None:
    import peft
    import transformers

    for name in ("EncoderDecoderCache", "HybridCache"):
        home = getattr(transformers, name, transformers.PreTrainedModel).__module__
        require(home.startswith("transformers."), f"the import left {name} behind")

    config = peft.LoraConfig(r=2, lora_alpha=2, target_modules=["v_proj"], task_type="CAUSAL_LM")
    model, plain = peft.get_peft_model(placed(language.llama()), config), placed(language.llama())
    down, up = (parameter for name, parameter in model.named_parameters() if "lora_" in name)
    weight = plain.model.layers[0].self_attn.v_proj.weight
    with torch.no_grad():
        weight += up.normal_(std=0.1) @ down
    tokens = placed(language.tokens())
    for trained in (model, plain):
        trained(input_ids=tokens, labels=tokens).loss.backward()
    training.require_close({"up": up.grad}, {"up": weight.grad @ down.detach().T}, 1e-5)

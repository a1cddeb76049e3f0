"""Save models whose weights share memory as safetensors, and load them again."""

from __future__ import annotations

from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import saves, training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import placed
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer
from trainfix.repros.transformers._models import TakesNoCount

repro = Reproducer(prepare)


def stock(tied: bool = True) -> Any:
    return placed(language.decoder("LlamaForCausalLM", tie_word_embeddings=tied))


def reused_embedding() -> Any:
    """As Phi-3-vision has it, beside a declared tie."""
    model = stock()

    class Reusing(type(model)):  # type: ignore[misc]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.vision = torch.nn.ModuleDict({"table": self.model.embed_tokens})

    return placed(Reusing(model.config))


def tied_by_hand() -> Any:
    model = stock()
    attention = model.model.layers[0].self_attn
    attention.k_proj.weight = attention.q_proj.weight
    return model


def flattened() -> Any:
    """As ZeRO-1 and ZeRO-2 keep them."""
    model = stock()
    weights = list(model.parameters())
    flat = torch.nn.utils.parameters_to_vector(weights).detach()
    torch.nn.utils.vector_to_parameters(flat, weights)
    return model


def transposed() -> Any:
    model = stock()
    weight = model.model.layers[0].mlp.up_proj.weight
    weight.data = weight.data.t()
    return model


def overlapping() -> Any:
    model = stock()
    model.model.norm.weight.data = model.model.embed_tokens.weight.data[1]
    return model


def declared_as_a_list() -> Any:
    model = stock()
    model._tied_weights_keys = ["lm_head.weight"]
    return model


def listed_and_tied_by_hand() -> Any:
    """No load ties it again. Only 5, which declares a dict, refuses the list."""
    model = stock(tied=False)
    model.lm_head.weight = model.model.embed_tokens.weight
    declared = model._tied_weights_keys
    model._tied_weights_keys = list(declared) if isinstance(declared, dict) else None
    return model


def save(rank: Rank, make_model: Callable[[], Any]) -> str:
    model = make_model()
    model.save_pretrained(rank.scratch, safe_serialization=True)
    torch.manual_seed(1)
    loaded = type(model).from_pretrained(rank.scratch)
    training.require_close(on_the_host(loaded), on_the_host(model), 0)
    return training.digest(saves.tensors_in(rank.scratch))


def on_the_host(model: Any) -> training.Weights:
    return {name: tensor.cpu() for name, tensor in model.state_dict().items()}


for make in (
    reused_embedding,
    tied_by_hand,
    flattened,
    transposed,
    overlapping,
    declared_as_a_list,
    listed_and_tied_by_hand,
):
    repro.case(make.__name__.replace("_", " "))(partial(save, make_model=make))
repro.case("a declared tie", healthy=True)(partial(save, make_model=stock))


def plain_module(rank: Rank, tied: bool) -> str:
    model = TakesNoCount()
    model.inner = stock(tied)
    trainer = new_trainer(rank, model=model)
    trainer.args.save_safetensors = True
    trainer.save_model(str(rank.scratch))
    saved = saves.tensors_in(rank.scratch)
    training.require_close(saved, on_the_host(model), 0)
    return training.digest(saved)


repro.case("Trainer with a plain module")(partial(plain_module, tied=True))
repro.case("the same with no tie", healthy=True)(partial(plain_module, tied=False))

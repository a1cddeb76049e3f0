"""Save an adapter from states that scripts have filtered or wrapped, and load it again."""

from __future__ import annotations

import copy
from functools import partial
from typing import Any, Callable

import torch

from trainfix.repros import saves, training
from trainfix.repros.jobs.devices import placed
from trainfix.repros.kit.reproducer import Rank, Reproducer, require

repro = Reproducer(saves.prepare_peft)


def replaced(model: Any) -> dict[str, Any]:
    """As alpaca-lora does."""
    from peft import get_peft_model_state_dict

    whole = model.state_dict
    model.state_dict = lambda *_, **__: get_peft_model_state_dict(model, whole())
    return {}


def filtered(model: Any) -> dict[str, Any]:
    from peft import get_peft_model_state_dict

    return {"state_dict": get_peft_model_state_dict(model)}


def compiled(model: Any) -> dict[str, Any]:
    return {"state_dict": torch.compile(model, backend="eager").state_dict()}


def replaced_and_compiled(model: Any) -> dict[str, Any]:
    return {**replaced(model), **compiled(model)}


def data_parallel(model: Any) -> dict[str, Any]:
    return {"state_dict": torch.nn.DataParallel(model).state_dict()}


def save(rank: Rank, options_of: Callable[[Any], dict[str, Any]], **lora: Any) -> str:
    model = placed(saves.adapted(**lora))
    want = training.weights_of(model)
    model.save_pretrained(str(rank.scratch), **options_of(model))
    return saves.require_adapter(rank.scratch, want)


for form in (replaced, filtered, compiled, replaced_and_compiled, data_parallel):
    repro.case(form.__name__.replace("_", " "))(partial(save, options_of=form))
repro.case("replaced, with a head")(partial(save, options_of=replaced, modules_to_save=["lm_head"]))
repro.case("as usual", healthy=True)(partial(save, options_of=lambda model: {}))


@repro.case("filtered, of the second adapter")
def second_adapter(rank: Rank) -> None:
    from peft import get_peft_model_state_dict

    model = placed(saves.adapted())
    want = training.weights_of(model)
    model.add_adapter("second", copy.deepcopy(model.peft_config["default"]))
    state = get_peft_model_state_dict(model, adapter_name="second")
    model.save_pretrained(str(rank.scratch), state_dict=state)
    saves.require_adapter(rank.scratch, want)
    second = {name: tensor.cpu() for name, tensor in state.items()}
    training.require_close(saves.tensors_in(rank.scratch / "second"), second, 0)


@repro.case("a part of the adapter, on purpose", healthy=True)
def part(rank: Rank) -> str:
    model = saves.adapted()
    state = {name: 2 * tensor for name, tensor in model.state_dict().items() if "q_proj" in name}
    model.save_pretrained(str(rank.scratch), state_dict=state)
    saved = saves.tensors_in(rank.scratch)
    require(len(saved) == 2, f"it saved {sorted(saved)}")
    return training.digest(saved)

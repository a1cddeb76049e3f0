"""Ask PEFT which tensors of a state it would save: it knows the biases, heads and embeddings."""

from __future__ import annotations

import warnings
from typing import Any

from trainfix.patches._saving.call import State


def adapters_of(model: Any, arguments: State) -> list[str]:
    """Those of a `save_pretrained`, but for prompts, which are not read from a state."""
    configs = model.peft_config
    selected = arguments.get("selected_adapters")
    names = configs if selected is None else [name for name in selected if name in configs]
    return [name for name in names if not configs[name].is_prompt_learning]


def saved_from(state: State, model: Any, arguments: State) -> dict[tuple[str, str], Any]:
    """By the adapter, and the name in its file."""
    from peft import get_peft_model_state_dict

    options = {key: arguments[key] for key in arguments.keys() & {"save_embedding_layers"}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the save itself gives them
        return {
            (adapter, name): tensor
            for adapter in adapters_of(model, arguments)
            for name, tensor in get_peft_model_state_dict(model, state, adapter, **options).items()
        }

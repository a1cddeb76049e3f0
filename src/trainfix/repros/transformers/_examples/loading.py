"""`from_pretrained`, with the keywords of other releases."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros.jobs import language
from trainfix.repros.kit.reproducer import Rank
from trainfix.repros.transformers._examples.shared import add, examples, since


def key(name: str) -> str:
    return f"PreTrainedModel.from_pretrained({name}=)"


def loaded(rank: Rank, **options: Any) -> Any:
    """Also checks the weights."""
    from transformers import AutoModelForCausalLM

    saved = language.llama()
    saved.save_pretrained(rank.scratch / "model")
    model = AutoModelForCausalLM.from_pretrained(str(rank.scratch / "model"), **options)
    weight = model.lm_head.weight
    return weight.dtype if weight.equal(saved.lm_head.weight.to(weight.dtype)) else None


def loads(name: str, value: object, dtype: Any = torch.float32, **example: Any) -> None:
    add(name, [key(name)], lambda rank: loaded(rank, **{name: value}), gives=dtype, **example)


def asks_for(name: str, package: str, **example: Any) -> None:
    """The option needs a GPU's package. That the library asks for it shows that it was heard."""

    def program(rank: Rank) -> Any:
        try:
            return loaded(rank, **{name: True})
        except (ImportError, RuntimeError) as error:
            return package in str(error).lower().replace(" ", "") or "gpu" in str(error).lower()

    add(f"{name}=True", [key(name)], program, **example)


loads("dtype", torch.bfloat16, torch.bfloat16)
loads("attn_implementation", "eager")
loads("use_flash_attention_2", False, where=since("4.34"))
loads("use_auth_token", False)
loads("resume_download", True)
loads("load_in_8bit", False)
loads("load_in_4bit", False)
asks_for("load_in_8bit", "bitsandbytes", where=since("4.57"))
asks_for("use_flash_attention_2", "flashattention", where=since("4.52"))


@examples.of(key("dtype"), gives=torch.bfloat16)
def built_in_a_dtype(rank: Rank) -> Any:
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_config(language.llama().config, dtype=torch.bfloat16).dtype

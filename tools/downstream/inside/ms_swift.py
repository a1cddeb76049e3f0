"""ms-swift, through the functions that `swift sft` and `swift rlhf` call."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import swift

from tools.downstream.inside import language_models, steps
from tools.downstream.inside.language_models import Inputs, Recipe
from trainfix.repros.jobs import language, objectives, texts

IS_OLD = swift.__version__.startswith("3.")
COMMANDS = importlib.import_module("swift.llm" if IS_OLD else "swift.pipelines")


def _pair(number: int) -> dict[str, Any]:
    return {**steps.chat(number), "rejected_response": steps.row(number)["rejected"]}


def _unpaired(number: int) -> dict[str, Any]:
    prompt, answer, is_good = steps.unpaired(number).values()
    return {"messages": texts.chat(prompt, answer), "label": is_good}


_SIMPO = {"cpo_alpha": 0.0, "simpo_gamma": objectives.SIMPO_MARGIN}
RECIPES = {
    "SFT": Recipe("sft", steps.chat, objectives.answers),
    "SFT with LoRA": Recipe("sft", steps.chat, objectives.answers, lora=True),
    # This takes the labels from the model, and computes the loss itself.
    "SFT with channels": Recipe(
        "sft", steps.chat, objectives.answers, {"enable_channel_loss": True}
    ),
    "DPO": Recipe("dpo", _pair, objectives.dpo),
    "ORPO": Recipe("orpo", _pair, objectives.orpo()),
    "CPO": Recipe("cpo", _pair, objectives.cpo),
    "SimPO": Recipe("simpo", _pair, objectives.simpo, _SIMPO),
    "KTO": Recipe("kto", _unpaired, objectives.kto, steps=1),
}


def train(recipe: Recipe, inputs: Inputs, arguments: dict[str, Any]) -> str:
    own = {
        "model": inputs.model,
        "model_type": "llama",
        "template": "dummy",
        "torch_dtype": "float32",
        "train_type" if IS_OLD else "tuner_type": "lora" if recipe.lora else "full",
        "dataset": inputs.rows,
        "dataloader_num_workers": 0,
        "check_model": False,  # it would ask the hub for a newer revision
        "save_strategy": "epoch",
        **({"adapters": inputs.adapter} if recipe.lora else {}),
        **({} if recipe.kind == "sft" else {"rlhf_type": recipe.kind, "beta": objectives.BETA}),
    }
    given = {**arguments, **own}
    command = COMMANDS.sft_main if recipe.kind == "sft" else COMMANDS.rlhf_main
    done = command([word for name, value in given.items() for word in (f"--{name}", str(value))])
    return str(done["last_model_checkpoint"])


repro = steps.reproducer(
    RECIPES,
    functools.partial(language_models.check, train),
    lambda: (COMMANDS.sft_main, COMMANDS.rlhf_main, language.llama()),
)

"""LLaMA-Factory, through the function that `llamafactory-cli train` calls."""

from __future__ import annotations

import functools
import json
from typing import Any

from llamafactory.train.tuner import run_exp

from tools.downstream.inside import language_models, steps
from tools.downstream.inside.language_models import Inputs, Recipe
from trainfix.repros.jobs import language, objectives

# How its dataset_info.json describes the rows of each stage.
DATASETS: dict[str, dict[str, Any]] = {
    "sft": {"columns": {"prompt": "prompt", "response": "chosen"}},
    "dpo": {
        "ranking": True,
        "columns": {"prompt": "prompt", "chosen": "chosen", "rejected": "rejected"},
    },
    "kto": {"columns": {"prompt": "prompt", "response": "completion", "kto_tag": "label"}},
}


_SIMPO = {"pref_loss": "simpo", "simpo_gamma": objectives.SIMPO_MARGIN}
RECIPES = {
    "SFT": Recipe("sft", steps.row, objectives.answers),
    "SFT with LoRA": Recipe("sft", steps.row, objectives.answers, lora=True),
    "SFT on prompts too": Recipe(
        "sft", steps.row, objectives.whole_texts, {"train_on_prompt": True}
    ),
    "SFT of GPT-2": Recipe("sft", steps.row, objectives.answers, model=language.gpt2),
    "DPO": Recipe("dpo", steps.row, objectives.dpo),
    "ORPO": Recipe("dpo", steps.row, objectives.orpo(by_row=True), {"pref_loss": "orpo"}),
    "SimPO": Recipe("dpo", steps.row, objectives.simpo, _SIMPO),
    "KTO": Recipe("kto", steps.unpaired, objectives.kto, steps=1),
}


def train(recipe: Recipe, inputs: Inputs, arguments: dict[str, Any]) -> str:
    described = {"rows": {"file_name": inputs.rows.name, **DATASETS[recipe.kind]}}
    inputs.rows.with_name("dataset_info.json").write_text(json.dumps(described))
    own = {
        "stage": recipe.kind,
        "do_train": True,
        "model_name_or_path": inputs.model,
        "adapter_name_or_path": inputs.adapter or None,
        "finetuning_type": "lora" if recipe.lora else "full",
        "dataset_dir": str(inputs.rows.parent),
        "dataset": "rows",
        "template": "default",
        "cutoff_len": 64,
        "pref_beta": objectives.BETA,
    }
    run_exp({**own, **arguments})
    return str(arguments["output_dir"])


repro = steps.reproducer(
    RECIPES,
    functools.partial(language_models.check, train),
    lambda: (language.llama(), language.gpt2()),
)

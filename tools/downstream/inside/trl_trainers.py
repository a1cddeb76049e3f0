"""The trainers of TRL that its grid leaves out."""

from __future__ import annotations

import functools
import json
from typing import Any

import datasets
import transformers

from tools.downstream.inside import language_models, steps
from tools.downstream.inside.language_models import Inputs, Recipe
from trainfix.repros.jobs import language, objectives, texts, trl
from trainfix.repros.kit.reproducer import releases

IS_OLD = releases("trl", fixed="1.0").covers_installed()


_SIMPO = {"loss_type": "simpo", "cpo_alpha": 0.0, "simpo_gamma": objectives.SIMPO_MARGIN}
RECIPES = {
    "KTO": Recipe("KTO", steps.unpaired, objectives.kto, steps=1),
    "ORPO": Recipe("ORPO", steps.row, objectives.orpo(with_prompt=True)),
    "CPO": Recipe("CPO", steps.row, objectives.cpo),
    "SimPO": Recipe("CPO", steps.row, objectives.simpo, _SIMPO),
    # With no share of the student's own samples.
    "GKD": Recipe("GKD", steps.chat, objectives.jensen_shannon, {"lmbda": 0.0, "beta": 0.5}),
    **({"BCO": Recipe("BCO", steps.unpaired, objectives.bco, steps=1)} if IS_OLD else {}),
}


def train(recipe: Recipe, inputs: Inputs, arguments: dict[str, Any]) -> str:
    load = functools.partial(transformers.AutoModelForCausalLM.from_pretrained, inputs.model)
    models = {"model": load()}
    if recipe.kind in ("KTO", "BCO"):
        models["ref_model"] = load()
    if recipe.kind == "GKD":
        models["teacher_model"] = language_models.teacher()
    trainer_class, config_class = trl.classes(recipe.kind)
    trainer = trainer_class(
        args=config_class(**{"beta": objectives.BETA, **arguments}),
        train_dataset=datasets.Dataset.from_list(json.loads(inputs.rows.read_text())),
        processing_class=texts.tokenizer(),
        **models,
    )
    trainer.train()
    trainer.model.save_pretrained(trainer.args.output_dir)
    return str(trainer.args.output_dir)


def _imports() -> None:
    language.llama()
    for recipe in RECIPES.values():
        trl.classes(recipe.kind)


repro = steps.reproducer(RECIPES, functools.partial(language_models.check, train), _imports)

"""The trainers of TRL that its grid leaves out."""

from __future__ import annotations

import functools
import importlib
import json
from typing import Any

import datasets
import transformers

from tools.downstream.inside import language_models, objectives, steps, texts
from tools.downstream.inside.language_models import Inputs, Job
from trainfix.repros.kit.reproducer import releases

IS_OLD = releases("trl", fixed="1.0").covers_installed()


def _unpaired(number: int) -> dict[str, Any]:
    return dict(zip(("prompt", "completion", "label"), texts.unpaired(number)))


def _chat(number: int) -> dict[str, Any]:
    row = texts.row(number)
    return {"messages": texts.chat(row["prompt"], row["chosen"])}


_SIMPO = {"loss_type": "simpo", "cpo_alpha": 0.0, "simpo_gamma": objectives.SIMPO_MARGIN}
JOBS = {
    "KTO": Job("KTO", _unpaired, objectives.kto, steps=1),
    "ORPO": Job("ORPO", texts.row, objectives.orpo(with_prompt=True)),
    "CPO": Job("CPO", texts.row, objectives.cpo),
    "SimPO": Job("CPO", texts.row, objectives.simpo, _SIMPO),
    # With no share of the student's own samples.
    "GKD": Job("GKD", _chat, objectives.jensen_shannon, {"lmbda": 0.0, "beta": 0.5}),
    **({"BCO": Job("BCO", _unpaired, objectives.bco, steps=1)} if IS_OLD else {}),
}


def _classes(kind: str) -> tuple[Any, Any]:
    is_stable = IS_OLD or kind == "KTO"
    module = importlib.import_module("trl" if is_stable else f"trl.experimental.{kind.lower()}")
    return getattr(module, f"{kind}Trainer"), getattr(module, f"{kind}Config")


def train(job: Job, inputs: Inputs, arguments: dict[str, Any]) -> str:
    load = functools.partial(transformers.AutoModelForCausalLM.from_pretrained, inputs.model)
    models = {"model": load()}
    if job.kind in ("KTO", "BCO"):
        models["ref_model"] = load()
    if job.kind == "GKD":
        models["teacher_model"] = language_models.teacher()
    trainer_class, config_class = _classes(job.kind)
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
    language_models.new_model("Llama")
    for job in JOBS.values():
        _classes(job.kind)


repro = steps.reproducer(JOBS, functools.partial(language_models.check, train), _imports)

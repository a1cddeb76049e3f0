"""LLaMA-Factory, through the function that `llamafactory-cli train` calls."""

from __future__ import annotations

import functools
import json
from typing import Any

from llamafactory.train.tuner import run_exp

from tools.downstream.inside import language_models, objectives, steps, texts
from tools.downstream.inside.language_models import Inputs, Job

# How its dataset_info.json describes the rows of each stage.
DATASETS: dict[str, dict[str, Any]] = {
    "sft": {"columns": {"prompt": "prompt", "response": "chosen"}},
    "dpo": {
        "ranking": True,
        "columns": {"prompt": "prompt", "chosen": "chosen", "rejected": "rejected"},
    },
    "kto": {"columns": {"prompt": "prompt", "response": "answer", "kto_tag": "label"}},
}


def _unpaired(number: int) -> dict[str, Any]:
    return dict(zip(("prompt", "answer", "label"), texts.unpaired(number)))


_SIMPO = {"pref_loss": "simpo", "simpo_gamma": objectives.SIMPO_MARGIN}
JOBS = {
    "SFT": Job("sft", texts.row, objectives.answers),
    "SFT with LoRA": Job("sft", texts.row, objectives.answers, lora=True),
    "SFT on prompts too": Job("sft", texts.row, objectives.whole_texts, {"train_on_prompt": True}),
    "SFT of GPT-2": Job("sft", texts.row, objectives.answers, family="GPT2"),
    "DPO": Job("dpo", texts.row, objectives.dpo),
    "ORPO": Job("dpo", texts.row, objectives.orpo(by_row=True), {"pref_loss": "orpo"}),
    "SimPO": Job("dpo", texts.row, objectives.simpo, _SIMPO),
    "KTO": Job("kto", _unpaired, objectives.kto, steps=1),
}


def train(job: Job, inputs: Inputs, arguments: dict[str, Any]) -> str:
    described = {"rows": {"file_name": inputs.rows.name, **DATASETS[job.kind]}}
    inputs.rows.with_name("dataset_info.json").write_text(json.dumps(described))
    own = {
        "stage": job.kind,
        "do_train": True,
        "model_name_or_path": inputs.model,
        "adapter_name_or_path": inputs.adapter or None,
        "finetuning_type": "lora" if job.lora else "full",
        "dataset_dir": str(inputs.rows.parent),
        "dataset": "rows",
        "template": "default",
        "cutoff_len": 64,
        "pref_beta": objectives.BETA,
    }
    run_exp({**own, **arguments})
    return str(arguments["output_dir"])


repro = steps.reproducer(
    JOBS,
    functools.partial(language_models.check, train),
    lambda: [language_models.new_model(family) for family in ("Llama", "GPT2")],
)

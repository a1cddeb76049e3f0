"""ms-swift, through the functions that `swift sft` and `swift rlhf` call."""

from __future__ import annotations

import functools
import importlib
from typing import Any

import swift

from tools.downstream.inside import language_models, objectives, steps, texts
from tools.downstream.inside.language_models import Inputs, Job

IS_OLD = swift.__version__.startswith("3.")
COMMANDS = importlib.import_module("swift.llm" if IS_OLD else "swift.pipelines")


def _chat(number: int) -> dict[str, Any]:
    row = texts.row(number)
    return {"messages": texts.chat(row["prompt"], row["chosen"])}


def _pair(number: int) -> dict[str, Any]:
    return {**_chat(number), "rejected_response": texts.row(number)["rejected"]}


def _unpaired(number: int) -> dict[str, Any]:
    prompt, answer, is_good = texts.unpaired(number)
    return {"messages": texts.chat(prompt, answer), "label": is_good}


_SIMPO = {"cpo_alpha": 0.0, "simpo_gamma": objectives.SIMPO_MARGIN}
JOBS = {
    "SFT": Job("sft", _chat, objectives.answers),
    "SFT with LoRA": Job("sft", _chat, objectives.answers, lora=True),
    # This takes the labels from the model, and computes the loss itself.
    "SFT with channels": Job("sft", _chat, objectives.answers, {"enable_channel_loss": True}),
    "DPO": Job("dpo", _pair, objectives.dpo),
    "ORPO": Job("orpo", _pair, objectives.orpo()),
    "CPO": Job("cpo", _pair, objectives.cpo),
    "SimPO": Job("simpo", _pair, objectives.simpo, _SIMPO),
    "KTO": Job("kto", _unpaired, objectives.kto, steps=1),
}


def train(job: Job, inputs: Inputs, arguments: dict[str, Any]) -> str:
    own = {
        "model": inputs.model,
        "model_type": "llama",
        "template": "dummy",
        "torch_dtype": "float32",
        "train_type" if IS_OLD else "tuner_type": "lora" if job.lora else "full",
        "dataset": inputs.rows,
        "dataloader_num_workers": 0,
        "check_model": False,  # it would ask the hub for a newer revision
        "save_strategy": "epoch",
        **({"adapters": inputs.adapter} if job.lora else {}),
        **({} if job.kind == "sft" else {"rlhf_type": job.kind, "beta": objectives.BETA}),
    }
    given = {**arguments, **own}
    command = COMMANDS.sft_main if job.kind == "sft" else COMMANDS.rlhf_main
    done = command([word for name, value in given.items() for word in (f"--{name}", str(value))])
    return str(done["last_model_checkpoint"])


repro = steps.reproducer(
    JOBS,
    functools.partial(language_models.check, train),
    lambda: (COMMANDS.sft_main, COMMANDS.rlhf_main, language_models.new_model("Llama")),
)

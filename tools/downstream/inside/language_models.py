"""Let a program train a tiny language model from a folder, and check what it saves."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

import torch
import transformers

from tools.downstream.inside import objectives, steps, texts
from tools.downstream.inside.steps import Schedule
from trainfix.repros.kit.reproducer import Rank, require


class Job(NamedTuple):
    kind: str  # the program's name for this way to train
    row: Callable[[int], Mapping[str, Any]]
    objective: objectives.Objective
    options: Mapping[str, Any] = {}
    family: str = "Llama"
    lora: bool = False
    steps: int = 2


class Inputs(NamedTuple):
    model: str  # a folder, with the tokenizer
    adapter: str  # a folder, if the job has LoRA
    rows: Path  # a JSON file


def new_model(family: str, seed: int = 0) -> Any:
    torch.manual_seed(seed)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    own: dict[str, dict[str, float]] = {
        "Llama": {"intermediate_size": 16},
        "GPT2": dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0),
    }
    config = getattr(transformers, f"{family}Config")(
        vocab_size=len(texts.WORDS),
        max_position_embeddings=64,
        initializer_range=0.3,
        pad_token_id=texts.PAD,
        bos_token_id=texts.BEGIN,
        eos_token_id=texts.END,
        **sizes,
        **own[family],
    )
    return transformers.AutoModelForCausalLM.from_config(config)


def teacher() -> Any:
    return new_model("Llama", seed=1)


def check(
    program: Callable[[Job, Inputs, dict[str, Any]], str], job: Job, schedule: Schedule, rank: Rank
) -> str:
    """`program` trains with the given arguments, and returns the folder that it saved to."""
    schedule = schedule._replace(steps=job.steps)
    inputs = _write_inputs(job, schedule.rows, rank.scratch)
    seen: list[objectives.MicroBatch] = []

    def record(module: Any, given: Any) -> None:
        if getattr(module, "num_embeddings", 0) == len(texts.WORDS) and torch.is_grad_enabled():
            seen.append(texts.unpadded(given[0]))

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        saved = program(job, inputs, {**schedule.arguments(rank), **job.options})
    numbers = sorted(number for rows in seen for number in {*map(texts.number_of, rows)})
    require(numbers == [*range(schedule.rows)], f"it trained on the rows {numbers}")
    distils = job.objective is objectives.jensen_shannon
    models = objectives.Models(
        _load(job, inputs, inputs.adapter or inputs.model),
        teacher() if distils else new_model(job.family),
    )
    trained = _load(job, inputs, saved)
    return steps.require_plain_steps(
        trained, models.policy, schedule, seen, lambda step: job.objective(models, step)
    )


def _write_inputs(job: Job, count: int, folder: Path) -> Inputs:
    adapter = str(folder / "adapter") if job.lora else ""
    inputs = Inputs(str(folder / "model"), adapter, folder / "rows.json")
    inputs.rows.write_text(json.dumps([job.row(number) for number in range(count)]))
    model = new_model(job.family)
    model.save_pretrained(inputs.model)
    texts.tokenizer().save_pretrained(inputs.model)
    if job.lora:
        import peft

        config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"])
        peft.get_peft_model(model, config).save_pretrained(adapter)
    return inputs


def _load(job: Job, inputs: Inputs, folder: str) -> Any:
    model = transformers.AutoModelForCausalLM.from_pretrained(inputs.model if job.lora else folder)
    if not job.lora:
        return model
    import peft

    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True)

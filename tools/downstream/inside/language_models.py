"""Let a program train a tiny language model from a folder, and check what it saves."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any, Callable, Mapping, NamedTuple

import torch
import transformers

from tools.downstream.inside import steps
from trainfix.repros.jobs import language, objectives, texts
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import Rank, require


class Recipe(NamedTuple):
    """What a program is asked to train."""

    kind: str  # the program's name for it
    row: Callable[[int], Mapping[str, Any]]
    objective: objectives.Objective
    options: Mapping[str, Any] = {}
    model: Callable[[], Any] = language.llama
    lora: bool = False
    steps: int = steps.STEPS


class Inputs(NamedTuple):
    model: str  # a folder, with the tokenizer
    adapter: str  # a folder, if the recipe has LoRA
    rows: Path  # a JSON file


def teacher() -> Any:
    return language.llama(layers=2)


def check(
    program: Callable[[Recipe, Inputs, dict[str, Any]], str], recipe: Recipe, job: Job, rank: Rank
) -> str:
    """`program` trains with the given arguments, and returns the folder that it saved to."""
    count = recipe.steps * job.accumulation * job.batch
    inputs = _write_inputs(recipe, count, rank.scratch)
    seen: list[objectives.MicroBatch] = []

    def record(module: Any, given: Any) -> None:
        if getattr(module, "num_embeddings", 0) == language.VOCABULARY and torch.is_grad_enabled():
            rows = given[0].tolist()
            seen.append([[token for token in row if token != language.PAD] for row in rows])

    with torch.nn.modules.module.register_module_forward_pre_hook(record):
        saved = program(recipe, inputs, {**steps.arguments(rank, job), **recipe.options})
    numbers = sorted(number for rows in seen for number in {*map(texts.number_of, rows)})
    require(numbers == [*range(count)], f"it trained on the rows {numbers}")
    distils = recipe.objective is objectives.jensen_shannon
    policy, trained = (_load(inputs, folder) for folder in (inputs.adapter or inputs.model, saved))
    models = objectives.Models(policy, teacher() if distils else recipe.model())
    return steps.require_plain_steps(
        trained, policy, job, seen, lambda step: recipe.objective(models, step), recipe.steps
    )


def _write_inputs(recipe: Recipe, count: int, folder: Path) -> Inputs:
    adapter = str(folder / "adapter") if recipe.lora else ""
    inputs = Inputs(str(folder / "model"), adapter, folder / "rows.json")
    inputs.rows.write_text(json.dumps([recipe.row(number) for number in range(count)]))
    model = recipe.model()
    for config in (model.config, model.generation_config):
        config.pad_token_id, config.eos_token_id = language.PAD, language.EOS
        config.bos_token_id = texts.BEGIN
    model.save_pretrained(inputs.model)
    texts.tokenizer().save_pretrained(inputs.model)
    if recipe.lora:
        import peft

        config = peft.LoraConfig(r=4, task_type="CAUSAL_LM", target_modules=["q_proj", "v_proj"])
        peft.get_peft_model(model, config).save_pretrained(adapter)
    return inputs


def _load(inputs: Inputs, folder: str) -> Any:
    base = inputs.model if inputs.adapter else folder
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    if not inputs.adapter:
        return model
    import peft

    return peft.PeftModel.from_pretrained(model, folder, is_trainable=True)

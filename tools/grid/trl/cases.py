"""TRL's grid as a reproducer: each step must be plain PyTorch's on that step's rows."""

from __future__ import annotations

import copy
import gc
from typing import Any

import datasets
import tokenizers
import torch
import transformers
import trl

from tools.grid import choosing
from tools.grid.trl import objectives, setups
from tools.grid.trl.objectives import BEGIN, END, PAD, WORDS
from tools.grid.trl.setups import STEPS, Setup
from trainfix.repros import training
from trainfix.repros.jobs.accelerate import stay_in_one_process
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

BATCH, RATE, TOLERANCE = 2, 0.1, 1e-4
RENAMED = releases("trl", since="0.12")
Steps = list[list[list[int]]]  # the sequences that each step trained on


def prepare() -> None:
    for kind in setups.CHOICES["kind"]:
        if setups.allowed({"kind": kind}):
            getattr(trl, f"{kind}Trainer")
    _model_of(Setup("SFT", lora=True))
    gc.freeze()


def train(setup: Setup, rank: Rank) -> str:
    stay_in_one_process()
    model = _model_of(setup)
    got, steps = _train(setup, rank, copy.deepcopy(model))
    numbers = sorted(number for step in steps for number in {*map(objectives.number_of, step)})
    require(numbers == [*range(_count(setup))], f"it trained on the rows {numbers}")
    _require_same(got, _train_plainly(setup, model, steps), model, "")
    if not setup.resume:
        return training.digest(got)
    again, _ = _train(setup, rank, copy.deepcopy(model), str(rank.scratch / "checkpoint-2"))
    _require_same(again, got, model, "resumed ")
    return training.digest(got) + training.digest(again)


def _count(setup: Setup) -> int:
    """Of rows. GRPO fills a micro-batch with its answers to one."""
    return STEPS * setup.accumulation * (1 if setup.kind == "GRPO" else BATCH)


def _model_of(setup: Setup) -> Any:
    import peft

    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=END + (setup.kind != "GRPO"),  # so that no answer of its ends early
        **dict.fromkeys(("hidden_size", "intermediate_size"), 8),
        **dict.fromkeys(("num_hidden_layers", "num_attention_heads", "num_labels"), 1),
        initializer_range=0.3,
        pad_token_id=END if setup.padding == "eos" else PAD,
        bos_token_id=BEGIN,
        eos_token_id=END,
    )
    scores = setup.kind == "Reward"
    head = "LlamaForSequenceClassification" if scores else "LlamaForCausalLM"
    model = getattr(transformers, head)(config)
    lora = peft.LoraConfig(r=2, task_type="SEQ_CLS" if scores else "CAUSAL_LM")
    return peft.get_peft_model(model, lora) if setup.lora else model


def _tokenizer(setup: Setup) -> Any:
    ids = {word: at for at, word in enumerate(WORDS)}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(ids, unk_token="w2"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=words,
        bos_token=WORDS[BEGIN],
        eos_token=WORDS[END],
        pad_token=WORDS[END if setup.padding == "eos" else PAD],
        model_input_names=["input_ids", "attention_mask"],
    )


def _train(setup: Setup, rank: Rank, model: Any, resume: str | None = None) -> tuple[Any, Steps]:
    options = {
        "use_cpu": True,
        "bf16": False,
        "report_to": [],
        "num_train_epochs": 1,
        "per_device_train_batch_size": BATCH,
        "gradient_accumulation_steps": setup.accumulation,
        "gradient_checkpointing": setup.checkpointing,
        "optim": "sgd",
        "learning_rate": RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "save_strategy": "steps" if setup.resume and not resume else "no",
        "save_steps": 2,
        "disable_tqdm": True,
    }
    given: dict[str, Any] = {"model": model}
    if setup.kind == "DPO" and not setup.lora:
        given["ref_model"] = copy.deepcopy(model)
    if setup.kind == "GRPO":
        sampling = {"temperature": objectives.TEMPERATURE, "beta": 0.0, "num_generations": BATCH}
        options.update(sampling, max_completion_length=objectives.ANSWER)
        given["reward_funcs"] = lambda completions, **_: [*map(objectives.reward_of, completions)]
        model.config._name_or_path = str(rank.scratch / "model")  # it loads a reference from there
        _model_of(setup._replace(lora=False)).save_pretrained(model.config._name_or_path)
    rows = [objectives.row_of(setup, number) for number in range(_count(setup))]
    given["processing_class" if RENAMED.covers_installed() else "tokenizer"] = _tokenizer(setup)
    trainer = getattr(trl, f"{setup.kind}Trainer")(
        args=getattr(trl, f"{setup.kind}Config")(str(rank.scratch), **options),
        train_dataset=datasets.Dataset.from_list(rows),
        **given,
    )
    steps = _record(trainer, model)
    trainer.train(resume_from_checkpoint=resume)
    return training.weights_of(model), steps


def _record(trainer: Any, model: Any) -> Steps:
    steps: Steps = []

    class Stepping(transformers.TrainerCallback):
        def on_step_begin(self, *_: Any, **__: Any) -> None:
            steps.append([])

    def record(_: Any, inputs: Any) -> None:
        if torch.is_grad_enabled():
            steps[-1] += inputs[0].tolist()

    trainer.add_callback(Stepping())
    model.get_input_embeddings().register_forward_pre_hook(record)
    return steps


def _train_plainly(setup: Setup, start: Any, steps: Steps) -> training.Weights:
    model = copy.deepcopy(start)
    optimizer = torch.optim.SGD(model.parameters(), lr=RATE)
    for seen in steps:
        optimizer.zero_grad()
        objectives.loss_of(setup, model, start, seen).backward()
        optimizer.step()
    return training.weights_of(model)


def _require_same(got: Any, want: Any, model: Any, adjective: str) -> None:
    start, name = training.weights_of(model), f"the {adjective}model"
    flat = [
        {name: torch.cat([weights[key].flatten() for key in start])}
        for weights in (got, want, start)
    ]
    training.require_same_update(flat[0], flat[1], flat[2], TOLERANCE)


repro = Reproducer(prepare)
choosing.add_cases(repro, Setup, setups.CHOICES, setups.allowed, train)

"""Run Trainer on a tiny language model, and hold it to a plain PyTorch loop."""

from __future__ import annotations

import importlib
import os
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs.deepspeed import driver, startup
from trainfix.repros.jobs.job import Job
from trainfix.repros.kit.reproducer import CannotRun, Rank, require

STEPS, BATCH_SIZE, LEARNING_RATE = 4, 2, 0.1
IGNORED_LABEL = -100


def prepare() -> None:
    for module in ("trainer", "models.llama.modeling_llama", "models.gpt2.modeling_gpt2"):
        importlib.import_module(f"transformers.{module}")


def prepare_with_deepspeed() -> None:
    startup.prepare()
    prepare()


def llama() -> Any:
    """From transformers 4.46 its loss is divided by the tokens of all micro-batches."""
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    sizes = {"vocab_size": 32, "hidden_size": 8, "intermediate_size": 8}
    return LlamaForCausalLM(LlamaConfig(num_hidden_layers=1, num_attention_heads=2, **sizes))


def gpt2(dropout: float = 0.0) -> Any:
    """Until transformers 4.49 its loss is the mean over one micro-batch."""
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    dropouts = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), dropout)
    sizes = {"vocab_size": 32, "n_positions": 8, "n_embd": 8, "n_layer": 1, "n_head": 2}
    return GPT2LMHeadModel(GPT2Config(**sizes, **dropouts))


def texts(first: int, count: int) -> dict[str, torch.Tensor]:
    generator = torch.Generator().manual_seed(0)
    tokens = torch.randint(32, (64, 6), generator=generator)[first : first + count]
    labels = tokens.clone()
    labels[:, 0] = IGNORED_LABEL  # nothing predicts it, but Trainer would count it
    return {"input_ids": tokens, "labels": labels}


def stay_in_one_process() -> None:
    os.environ.pop("LOCAL_RANK", None)  # else accelerate starts a process group
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # and Trainer spreads each batch over every GPU


def new_trainer(rank: Rank, model: Any, optimizer: Any = None, **options: Any) -> Any:
    from transformers import Trainer, TrainingArguments

    class InOrder(Trainer):
        def _get_train_sampler(self, *_: Any) -> Any:
            return torch.utils.data.SequentialSampler(self.train_dataset)

    if "deepspeed" not in options and rank.world_size == 1:
        stay_in_one_process()
    settings = {
        "max_steps": STEPS,
        "per_device_train_batch_size": BATCH_SIZE,
        "optim": "sgd",
        "learning_rate": LEARNING_RATE,
        "lr_scheduler_type": "constant",
        "max_grad_norm": 0.0,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        **options,
    }
    arguments = TrainingArguments(str(rank.scratch / "run"), **settings)
    if arguments.world_size != rank.world_size:
        raise CannotRun("this accelerate runs DeepSpeed on several ranks only with GPUs")
    rows = [{name: text[0] for name, text in texts(row, 1).items()} for row in range(64)]
    return InOrder(model, arguments, train_dataset=rows, optimizers=(optimizer, None))


def check(model: Any, untrained: Any, rows_a_step: int) -> str:
    optimizer = torch.optim.SGD(untrained.parameters(), lr=LEARNING_RATE)
    for step in range(STEPS):
        optimizer.zero_grad()
        untrained(**texts(step * rows_a_step, rows_a_step)).loss.backward()
        optimizer.step()
    got = _whole_weights(model)
    training.require_close(got, training.weights_of(untrained), 1e-5)
    return training.digest(got)


def _whole_weights(model: Any) -> training.Weights:
    partitioned = any(hasattr(weight, "ds_id") for weight in model.parameters())
    return startup.full_weights(model) if partitioned else training.weights_of(model)


def train(rank: Rank, **options: Any) -> str:
    trainer = new_trainer(rank, llama(), **options)
    trainer.train()
    return check(trainer.model, llama(), BATCH_SIZE)


def deepspeed_options(job: Job) -> dict[str, Any]:
    """Only the config comes from the job: Trainer has its own model, optimizer and loop."""
    config = {**driver.config_of(job), "train_micro_batch_size_per_gpu": BATCH_SIZE}
    return {"deepspeed": config, "gradient_accumulation_steps": job.accumulation}


def train_with_deepspeed(rank: Rank, job: Job, make_model: Any = llama) -> str:
    startup.join(rank)
    model = make_model()
    new_trainer(rank, model, **deepspeed_options(job)).train()
    return check(model, make_model(), BATCH_SIZE * job.accumulation * job.ranks)


def resume(rank: Rank, **options: Any) -> None:
    """With dropout, momentum and a schedule, so that every part of the checkpoint counts."""
    options.update(optim="adamw_torch", lr_scheduler_type="linear")
    unbroken = new_trainer(rank, gpt2(0.3), save_strategy="steps", save_steps=2, **options)
    unbroken.train()
    want = training.digest(_whole_weights(unbroken.model))
    resumed = new_trainer(rank, gpt2(0.3), **options)
    resumed.train(resume_from_checkpoint=str(rank.scratch / "run" / "checkpoint-2"))
    require(training.digest(_whole_weights(resumed.model)) == want, "the resumed run differs")

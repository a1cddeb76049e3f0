"""Trainer fine-tunes the pretrained distilgpt2, under ZeRO-2 and with LoRA."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import trainer_deepspeed
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import IGNORED
from trainfix.repros.jobs.trainer import train
from trainfix.repros.jobs.trainer_deepspeed import zero_job
from trainfix.repros.kit.reproducer import Rank, Reproducer

MODEL = "distilbert/distilgpt2"
TEXT = (
    "The ferry left the harbour an hour late, and nobody on the quay could say why. A boy counted "
    "the gulls on the roof of the customs house while his mother read the timetable again. By noon "
    "the fog had lifted, the islands stood out like cut paper, and the captain was telling anyone "
    "who would listen that he had never once been late in thirty years. The engine disagreed with "
    "him twice before the first lighthouse, and once more, loudly, within sight of the pier, where "
    "a dog had been waiting for them since breakfast."
)
ZERO2 = zero_job(ranks=2, accumulation=4)
LORA = trainer_job(accumulation=4, checkpointing=True, order="random", resume="step")
LENGTHS = [4, 15, 6, 19, 5, 9, 17, 7]
loaded: dict[str, Any] = {}


def digest_of_bytes(tensors: Mapping[str, torch.Tensor]) -> str:
    """The usual one spells out every number, which takes minutes on a real model."""
    hashed = hashlib.sha256()
    for name in sorted(tensors):
        hashed.update(tensors[name].contiguous().numpy().data)
    return hashed.hexdigest()


def load() -> None:
    os.environ["USE_HUB_KERNELS"] = "0"  # else on a GPU transformers would download kernels
    from transformers import AutoModelForCausalLM, AutoTokenizer

    training.digest = digest_of_bytes
    trainer_deepspeed.prepare()
    no_dropout = {"attn_pdrop": 0.0, "embd_pdrop": 0.0, "resid_pdrop": 0.0}
    loaded["model"] = AutoModelForCausalLM.from_pretrained(MODEL, **no_dropout)
    loaded["tokens"] = torch.tensor(AutoTokenizer.from_pretrained(MODEL)(TEXT)["input_ids"])


repro = Reproducer(load)


def rows(lengths: Sequence[int], prompt: int) -> list[Any]:
    parts = loaded["tokens"][: sum(lengths)].split(lengths)
    dataset = [{"input_ids": part, "labels": part.clone()} for part in parts]
    for row in dataset:
        row["labels"][:prompt] = IGNORED
    return dataset


@repro.case("ZeRO-2", ranks=2, seconds=900)
def under_zero(rank: Rank) -> str:
    options = trainer_deepspeed.join(rank, ZERO2)
    options["deepspeed"]["zero_optimization"]["reduce_bucket_size"] = 5_000_000
    dataset = rows([12] * 8, prompt=1)  # Trainer would count the first label
    return train(rank, ZERO2, lambda: loaded["model"], dataset=dataset, max_steps=2, **options)


def with_lora() -> Any:
    import peft

    torch.manual_seed(0)
    lora = peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["c_attn"], fan_in_fan_out=True)
    return peft.get_peft_model(loaded["model"], lora)


def fine_tune(rank: Rank, prompt: int) -> str:
    return train(rank, LORA, with_lora, dataset=rows(LENGTHS, prompt))


repro.case("LoRA after a prompt", seconds=900)(partial(fine_tune, prompt=2))
repro.case("LoRA on every token", seconds=900)(partial(fine_tune, prompt=0))

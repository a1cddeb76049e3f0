"""Step Trainer's optimizer on zero gradients, so that only weight decay moves a weight."""

from __future__ import annotations

from typing import Any

import torch

from trainfix.repros import training
from trainfix.repros.jobs import language
from trainfix.repros.jobs.job import trainer_job
from trainfix.repros.jobs.language import gpt2
from trainfix.repros.jobs.trainer import new_trainer, prepare
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

TESTED = releases("transformers", since="4.38")
repro = Reproducer(prepare)


def decay(rank: Rank, model: Any) -> str:
    before = {name: weight.detach().clone() for name, weight in model.named_parameters()}
    trainer = new_trainer(rank, trainer_job(optimizer="adamw"), model, weight_decay=0.5)
    for weight in model.parameters():
        weight.grad = torch.zeros_like(weight)
    trainer.create_optimizer().step()
    after = dict(model.named_parameters())
    moved = {name for name in before if not torch.equal(before[name], after[name].to("cpu"))}
    wrong = moved ^ {name for name in before if before[name].dim() > 1}
    require(not wrong, f"the decay is wrong for {sorted(wrong)}")
    return training.digest(training.weights_of(model))


@repro.case("Qwen2", when=TESTED)
def qwen2(rank: Rank) -> None:
    decay(rank, language.decoder("Qwen2ForCausalLM"))


@repro.case("an RMSNorm under another name", when=TESTED)
def other_name(rank: Rank) -> None:
    from transformers.models.qwen2.modeling_qwen2 import Qwen2RMSNorm

    decay(rank, torch.nn.ModuleDict({"ln_q": Qwen2RMSNorm(4), "out": torch.nn.Linear(4, 4)}))


@repro.case("GPT-2", healthy=True, when=TESTED)
def healthy(rank: Rank) -> str:
    return decay(rank, gpt2())


class ConditionalLayerNorm(torch.nn.Module):
    """It computes its gain from a condition, with a matrix."""

    def __init__(self) -> None:
        super().__init__()
        self.projection = torch.nn.Parameter(torch.ones(4, 4))


@repro.case("a layer of one's own that is named as a norm", healthy=True, when=TESTED)
def own_layer(rank: Rank) -> str:
    return decay(rank, torch.nn.ModuleDict({"film": ConditionalLayerNorm()}))

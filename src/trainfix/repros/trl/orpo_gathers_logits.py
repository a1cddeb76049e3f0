"""Compute ORPO's and CPO's loss on two ranks, and compare the logged logits with their mean."""

from __future__ import annotations

import importlib
import math
from functools import partial

import torch

from trainfix.repros.jobs import language
from trainfix.repros.jobs.devices import join_ranks
from trainfix.repros.kit.reproducer import Rank, Reproducer, releases, require

LOGS_ALL_RANKS = releases("trl", since="0.14", fixed="0.17")
repro = Reproducer(lambda: importlib.import_module("transformers.trainer"))


def loss_of(rank: Rank, kind: str, prompts: list[str]) -> float:
    import datasets
    import trl

    join_ranks(rank)
    rows = [{"prompt": prompt, "chosen": " c d", "rejected": " e f"} for prompt in prompts]
    options = {"use_cpu": True, "ddp_backend": "gloo", "report_to": [], "max_prompt_length": 8}
    trainer = getattr(trl, f"{kind}Trainer")(
        model=language.llama(),
        args=getattr(trl, f"{kind}Config")(str(rank.scratch), max_length=16, **options),
        train_dataset=datasets.Dataset.from_list(rows),
        processing_class=language.tokenizer("<p>"),
    )
    require(trainer.accelerator.num_processes == rank.world_size, "the trainer is alone")
    batches = [trainer.data_collator([row]) for row in trainer.train_dataset]
    loss, logged = trainer.get_batch_loss_metrics(trainer.model, batches[rank.number])
    if LOGS_ALL_RANKS.covers_installed():
        logits = [trainer.concatenated_forward(trainer.model, batch)[2] for batch in batches]
        got, want = logged["logits/chosen"], torch.cat(logits, 1).mean().item()
        require(math.isclose(got, want, abs_tol=1e-6), f"the logged mean is {got}, not {want}")
    return float(loss)


for name in ("ORPO", "CPO"):
    repro.case(f"{name}, rows of two lengths", ranks=2, seconds=90)(
        partial(loss_of, kind=name, prompts=["a", "b c d e"])
    )
repro.case("rows of one length", ranks=2, healthy=True)(
    partial(loss_of, kind="ORPO", prompts=["a b", "c d"])
)
